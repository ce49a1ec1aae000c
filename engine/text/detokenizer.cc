#include "engine/text/detokenizer.h"

#include <utility>

#include "engine/text/utf8.h"

namespace sluice {

Detokenizer::Detokenizer(std::shared_ptr<const Tokenizer> tokenizer,
                         std::span<const TokenId> /*context*/, bool skip_special_tokens)
    : tokenizer_(std::move(tokenizer)), skip_special_tokens_(skip_special_tokens) {}

std::string Detokenizer::Push(TokenId id) {
  if (skip_special_tokens_ && tokenizer_->IsSpecial(id)) return {};
  held_ += tokenizer_->TokenBytes(id);
  const size_t settled = held_.size() - UnfinishedUtf8Suffix(held_);
  std::string piece = RepairUtf8(std::string_view(held_).substr(0, settled));
  held_.erase(0, settled);
  return piece;
}

std::string Detokenizer::Flush() { return RepairUtf8(std::exchange(held_, {})); }

}  // namespace sluice
