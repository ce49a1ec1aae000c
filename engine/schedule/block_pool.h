#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/kv_blocks.h"
#include "engine/base/sha256.h"
#include "engine/base/token.h"

namespace sluice {

// Names a full block by its tokens and all before them. Cryptographic, since a collision would
// hand one user's keys and values to another.
using BlockHash = Sha256Digest;

// What a sequence's chain starts from. Chains with different salts have no hash in common.
BlockHash RootHash(const BlockHash& weights, std::string_view salt);
BlockHash ChainHash(const BlockHash& previous, std::span<const TokenId> block_tokens);

// Hands out KV blocks and remembers full ones by the hash of their whole prefix.
// Not thread-safe: the engine thread owns it.
class BlockPool {
 public:
  explicit BlockPool(int blocks);

  int size() const { return static_cast<int>(blocks_.size()); }
  // Blocks that nobody holds, cached or not.
  int available() const { return static_cast<int>(blank_.size() + evictable_.size()); }
  bool IsHeld(BlockId id) const { return blocks_[id].holders > 0; }

  // Evicts the least recently used cached block if none is blank. Empty when every block is held.
  std::optional<BlockId> Allocate();

  // Makes a held block findable, unless another already has this hash.
  void Publish(BlockId id, const BlockHash& hash);
  std::optional<BlockId> Find(const BlockHash& hash) const;
  // Adds a holder to a block that Find returned.
  void Share(BlockId id);

  // Undoes Publish for a held block. Its holders keep it.
  void Withdraw(BlockId id);

  void Release(BlockId id);

  // A block's leading positions that the draft model has computed too. 0 after Allocate.
  int drafted(BlockId id) const { return blocks_[id].drafted; }
  void NoteDrafted(BlockId id, int positions) {
    blocks_[id].drafted = std::max(blocks_[id].drafted, positions);
  }

 private:
  struct Block {
    int holders = 0;
    int drafted = 0;
    std::optional<BlockHash> hash;
    std::list<BlockId>::iterator place;  // In evictable_, while it is there.
  };

  std::vector<Block> blocks_;
  std::vector<BlockId> blank_;    // A stack, so that few pages are ever touched.
  std::list<BlockId> evictable_;  // Least recently used first.
  absl::flat_hash_map<BlockHash, BlockId> by_hash_;
};

}  // namespace sluice
