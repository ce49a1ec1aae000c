#include "engine/schedule/block_pool.h"

#include <numeric>
#include <string>
#include <utility>

#include "engine/base/check.h"

namespace sluice {

// With the salt hashed first, the input is shorter than ChainHash's: no salt can pose as a block.
BlockHash RootHash(const BlockHash& weights, std::string_view salt) {
  const Sha256Digest digest = Sha256(salt);
  std::string bytes(weights.begin(), weights.end());
  bytes.append(digest.begin(), digest.end());
  return Sha256(bytes);
}

BlockHash ChainHash(const BlockHash& previous, std::span<const TokenId> block_tokens) {
  std::string bytes(previous.begin(), previous.end());
  bytes.append(reinterpret_cast<const char*>(block_tokens.data()), block_tokens.size_bytes());
  return Sha256(bytes);
}

BlockPool::BlockPool(int blocks) : blocks_(blocks), blank_(blocks) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

std::optional<BlockId> BlockPool::Allocate() {
  if (available() == 0) return std::nullopt;
  BlockId id = 0;
  if (!blank_.empty()) {
    id = blank_.back();
    blank_.pop_back();
  } else {
    id = evictable_.front();
    evictable_.pop_front();
    by_hash_.erase(*blocks_[id].hash);
  }
  blocks_[id] = {.holders = 1};
  return id;
}

void BlockPool::Publish(BlockId id, const BlockHash& hash) {
  SLUICE_CHECK(IsHeld(id) && !blocks_[id].hash);
  if (by_hash_.emplace(hash, id).second) blocks_[id].hash = hash;
}

std::optional<BlockId> BlockPool::Find(const BlockHash& hash) const {
  const auto found = by_hash_.find(hash);
  if (found == by_hash_.end()) return std::nullopt;
  return found->second;
}

void BlockPool::Share(BlockId id) {
  Block& block = blocks_[id];
  SLUICE_CHECK(block.hash.has_value());
  if (block.holders++ == 0) evictable_.erase(block.place);
}

void BlockPool::Withdraw(BlockId id) {
  SLUICE_CHECK(IsHeld(id));
  if (const auto hash = std::exchange(blocks_[id].hash, std::nullopt)) by_hash_.erase(*hash);
}

void BlockPool::Release(BlockId id) {
  Block& block = blocks_[id];
  SLUICE_CHECK(block.holders > 0);
  if (--block.holders > 0) return;
  if (block.hash) {
    block.place = evictable_.insert(evictable_.end(), id);
  } else {
    blank_.push_back(id);
  }
}

}  // namespace sluice
