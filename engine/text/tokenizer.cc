#include "engine/text/tokenizer.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/masked_text.h"
#include "engine/text/normalizer.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/tokenizer_spec.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"
#include "engine/text/word_encoder.h"

namespace sluice {
namespace {

// As many caches as threads have ever encoded at once.
class CachePool {
 public:
  std::unique_ptr<WordCache> Take() {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<WordCache>();
    }
    std::unique_ptr<WordCache> cache = std::move(idle_.back());
    idle_.pop_back();
    return cache;
  }

  void GiveBack(std::unique_ptr<WordCache> cache) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(cache));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

}  // namespace

// The vocabulary, then the stages in the order that text passes through them.
struct Tokenizer::Pipeline {
  explicit Pipeline(const TokenizerSpec& spec)
      : vocabulary(spec),
        normalizer(spec.normalizer),
        prefix(spec.prefix),
        suffix(spec.suffix),
        drops_first_space(spec.decoder.drops_first_space) {
    for (AddedToken token : spec.added_tokens) {
      const TokenId id = *vocabulary.Find(token.content);
      token.special = vocabulary.IsSpecial(id);  // Another entry may have the same id.
      (token.normalized ? normalized_tokens : raw_tokens).Add(token, id);
    }
  }

  absl::StatusOr<std::vector<TokenId>> Encode(MaskedView input, bool add_special_tokens,
                                              size_t most_tokens) const {
    if (input.text.size() > kMaxEncodedTextBytes) {
      return InvalidArgument("a text of ", input.text.size(),
                             " bytes exceeds the tokenizer's limit of ", kMaxEncodedTextBytes);
    }
    RETURN_IF_ERROR(ValidateUtf8(input.text));
    std::unique_ptr<WordCache> cache = caches.Take();
    WordEncoder encoder(*bpe, *cache, input.text.size(), most_tokens);
    if (add_special_tokens) encoder.AddTokens(prefix);
    const absl::Status status = EncodeRaw(input, encoder);
    if (add_special_tokens) encoder.AddTokens(suffix);
    caches.GiveBack(std::move(cache));
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(encoder.CheckCount());
    return std::move(encoder).Finish();
  }

  absl::Status EncodeRaw(MaskedView input, WordEncoder& encoder) const {
    const bool normalizes = normalizer.form || normalizer.prepend_mark || normalizer.mark_spaces;
    bool starts_input = true;
    return raw_tokens.Split(input, [&](MaskedView text, std::optional<TokenId> token) {
      RETURN_IF_ERROR(EncodeNormalized(normalizes ? Normalize(text, normalizer).view() : text,
                                       std::exchange(starts_input, false), encoder));
      if (token) encoder.AddToken(*token);
      return absl::OkStatus();
    });
  }

  absl::Status EncodeNormalized(MaskedView input, bool starts_input, WordEncoder& encoder) const {
    return normalized_tokens.Split(input, [&](MaskedView text, std::optional<TokenId> token) {
      encoder.set_allow_special(!text.HasPlain());
      RETURN_IF_ERROR(pre_tokenizer.Split(
          text.text, [&](const Words& words) { encoder.AddWords(words); },
          std::exchange(starts_input, false)));
      if (token) encoder.AddToken(*token);
      return encoder.CheckCount();
    });
  }

  Vocabulary vocabulary;
  AddedTokenMatcher raw_tokens;
  NormalizerSpec normalizer;
  AddedTokenMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  std::optional<Bpe> bpe;
  mutable CachePool caches;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  bool drops_first_space;
};

absl::StatusOr<std::shared_ptr<const Tokenizer>> Tokenizer::FromJson(
    std::string_view tokenizer_json) {
  const auto build = [&]() -> absl::StatusOr<std::unique_ptr<Pipeline>> {
    ASSIGN_OR_RETURN(const TokenizerSpec spec, ParseTokenizerJson(tokenizer_json));
    auto pipeline = std::make_unique<Pipeline>(spec);
    ASSIGN_OR_RETURN(pipeline->pre_tokenizer, PreTokenizer::Create(spec.pre_tokenizer));
    ASSIGN_OR_RETURN(pipeline->bpe, Bpe::Create(spec.model, pipeline->vocabulary));
    return pipeline;
  };
  absl::StatusOr<std::unique_ptr<Pipeline>> pipeline = build();
  if (!pipeline.ok()) return WithContext(pipeline.status(), "tokenizer.json");
  return std::shared_ptr<const Tokenizer>(new Tokenizer(*std::move(pipeline)));
}

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens,
                                                       size_t most_tokens) const {
  return pipeline_->Encode({text, std::string(text.size(), 0)}, add_special_tokens, most_tokens);
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(const MarkedText& text,
                                                       size_t most_tokens) const {
  std::string mask(text.text.size(), 0);
  for (const auto& [begin, end] : text.plain) {
    if (begin > end || end > mask.size()) {
      return InvalidArgument("the plain range ", begin, " to ", end, " is not within a text of ",
                             mask.size(), " bytes");
    }
    std::fill(mask.data() + begin, mask.data() + end, MaskedView::kPlain);
  }
  return pipeline_->Encode({text.text, mask}, /*add_special_tokens=*/false, most_tokens);
}

std::string Tokenizer::Decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  std::string bytes;
  for (const TokenId id : ids) {
    if (!skip_special_tokens || !IsSpecial(id)) bytes += TokenBytes(id);
  }
  if (drops_first_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return RepairUtf8(bytes);
}

std::string_view Tokenizer::TokenBytes(TokenId id) const { return pipeline_->vocabulary.Bytes(id); }

std::string_view Tokenizer::Spelling(TokenId id) const {
  return pipeline_->vocabulary.Spelling(id);
}

std::optional<TokenId> Tokenizer::FindSpelling(std::string_view spelling) const {
  return pipeline_->vocabulary.Find(spelling);
}

bool Tokenizer::IsSpecial(TokenId id) const { return pipeline_->vocabulary.IsSpecial(id); }

bool Tokenizer::drops_first_space() const { return pipeline_->drops_first_space; }

int Tokenizer::size() const { return pipeline_->vocabulary.size(); }

}  // namespace sluice
