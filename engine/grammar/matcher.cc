#include "engine/grammar/matcher.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_set>

// XGrammar's public compiler can be neither paused nor bounded.
#include <compiled_grammar_impl.h>
#include <grammar_functor.h>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/grammar/grammar_rules.h"
#include "engine/grammar/rule_set.h"

namespace xgrammar {

// Its messages quote outputs, so none goes to the log.
void LogMessageImpl(const std::string& /*file*/, int /*lineno*/, int /*level*/,
                    const std::string& /*message*/) {}

void LogFatalImpl(const std::string& /*file*/, int /*lineno*/, const std::string& message) {
  throw std::runtime_error(message);
}

// See cmake/xgrammar.cmake.
void PostponeRepeatInteriorBitsets(
    const Grammar& /*grammar*/, const TokenizerInfo& /*tokenizer_info*/,
    decltype(CompiledGrammar::Impl::adaptive_token_mask_cache)* /*cache*/) {}

}  // namespace xgrammar

namespace sluice {
namespace {

// No UTF-8 has this byte, so no text matches a token that is given it.
constexpr std::string_view kNoText = "\xFF";

// Turns XGrammar's exceptions into errors.
template <typename Work>
auto Guarded(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    return InvalidArgument("XGrammar cannot follow it: ",
                           std::string_view(error.what()).substr(0, 200));
  }
}

}  // namespace

class MatcherVocabulary {
 public:
  int size = 0;
  xgrammar::TokenizerInfo tokens{xgrammar::NullObj{}};
  std::vector<TokenId> textless_ids;
  bool may_drop_space = false;
  std::vector<uint32_t> space_first;  // A mask of the tokens that start with a space.
};

std::shared_ptr<const MatcherVocabulary> NewMatcherVocabulary(const Tokenizer& tokenizer,
                                                              int vocab_size) {
  auto vocabulary = std::make_shared<MatcherVocabulary>();
  vocabulary->size = std::clamp(tokenizer.size(), 1, vocab_size);
  vocabulary->may_drop_space = tokenizer.drops_first_space();
  vocabulary->space_first.resize(xgrammar::GetBitmaskSize(vocabulary->size));
  std::vector<std::string> texts;
  for (TokenId id = 0; id < vocabulary->size; ++id) {
    std::string_view text = tokenizer.TokenBytes(id);
    if (tokenizer.IsSpecial(id) || text.empty() ||
        text.find(kEndOfOutput) != std::string_view::npos) {
      vocabulary->textless_ids.push_back(id);
      text = kNoText;
    }
    if (text.starts_with(' ')) vocabulary->space_first[id / 32] |= 1U << (id % 32);
    texts.emplace_back(text);
  }
  vocabulary->tokens = xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, vocabulary->size,
                                               /*stop_token_ids=*/std::vector<int32_t>());
  return vocabulary;
}

struct CompiledGrammar::Parts {
  std::shared_ptr<const MatcherVocabulary> vocabulary;
  std::shared_ptr<xgrammar::CompiledGrammar::Impl> compiled;
  std::vector<xgrammar::ParserState> states_left;  // Whose masks are yet to be computed.
  size_t bytes = 0;
};

CompiledGrammar::CompiledGrammar(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
CompiledGrammar::~CompiledGrammar() = default;

// No masks are shared between grammars, so what a worker has served before cannot change an answer.
absl::StatusOr<std::unique_ptr<CompiledGrammar>> CompiledGrammar::Begin(
    const Grammar& grammar, std::shared_ptr<const MatcherVocabulary> vocabulary) {
  ASSIGN_OR_RETURN(const std::string rules,
                   WriteRules(grammar, {vocabulary->size, vocabulary->textless_ids,
                                        vocabulary->may_drop_space}));
  auto parts = std::make_unique<Parts>(
      Parts{std::move(vocabulary), std::make_shared<xgrammar::CompiledGrammar::Impl>()});
  xgrammar::CompiledGrammar::Impl& compiled = *parts->compiled;
  compiled.tokenizer_info = parts->vocabulary->tokens;
  compiled.enable_dynamic_compilation = true;
  RETURN_IF_ERROR(Guarded([&] {
    compiled.grammar = xgrammar::GrammarOptimizer::Apply(xgrammar::Grammar::FromEBNF(rules));
    return absl::OkStatus();
  }));
  const xgrammar::Grammar::Impl& optimized = *compiled.grammar.ImplPtr();
  if (int64_t{optimized.NumRules()} * optimized.complete_fsm.NumStates() > kMaxRuleStatePairs) {
    return TooLargeToEnforce(Message("over ", kMaxRuleStatePairs, " pairs of a rule and a state"));
  }
  for (int rule = 0; rule < optimized.NumRules(); ++rule) {
    const auto& machine = optimized.per_rule_fsms[rule]->GetFsm();
    std::unordered_set<int> states;
    machine.GetReachableStates(&states);
    for (const int state : states) {
      if (!machine.IsScanableState(state)) continue;
      parts->states_left.emplace_back(rule, optimized.GetRule(rule).body_expr_id, state,
                                      xgrammar::ParserState::kNoPrevInputPos);
    }
  }
  return std::unique_ptr<CompiledGrammar>(new CompiledGrammar(std::move(parts)));
}

bool CompiledGrammar::done() const { return !parts_->compiled->enable_dynamic_compilation; }

absl::Status CompiledGrammar::Step() {
  xgrammar::CompiledGrammar::Impl& compiled = *parts_->compiled;
  return Guarded([&] {
    if (parts_->states_left.empty()) {
      xgrammar::PopulateRepeatInteriorBitsets(compiled.grammar, compiled.tokenizer_info,
                                              &compiled.adaptive_token_mask_cache);
      compiled.enable_dynamic_compilation = false;
      parts_->bytes = MemorySize(compiled);
    } else {
      parts_->bytes += MemorySize(compiled.GetAdaptiveTokenMask(parts_->states_left.back()));
      parts_->states_left.pop_back();
    }
    return absl::OkStatus();
  });
}

size_t CompiledGrammar::bytes() const { return parts_->bytes; }

struct Matcher::Parser {
  void Fill(std::vector<uint32_t>& mask) {
    auto words = std::ssize(vocabulary->space_first);
    mask.resize(words);
    DLTensor tensor = {.data = mask.data(),
                       .device = {kDLCPU, 0},
                       .ndim = 1,
                       .dtype = xgrammar::GetBitmaskDLType(),
                       .shape = &words};
    earley.FillNextTokenBitmask(&tensor);
    if (const int used = vocabulary->size % 32; used != 0) mask.back() &= (1U << used) - 1;
  }

  bool MayEnd() {
    if (!earley.AcceptString({kEndOfOutput})) return false;
    const bool complete = earley.IsCompleted();
    earley.Rollback(1);
    return complete;
  }

  std::shared_ptr<const MatcherVocabulary> vocabulary;
  xgrammar::GrammarMatcher earley;
  // The rules start with a space that the first token may supply. If it does not, we do.
  bool before_space = false;
};

Matcher::Matcher(const CompiledGrammar& grammar, bool drops_first_space)
    : parser_(new Parser{
          grammar.parts_->vocabulary,
          xgrammar::GrammarMatcher(xgrammar::CompiledGrammar(grammar.parts_->compiled))}) {
  if (!parser_->vocabulary->may_drop_space) return;
  parser_->before_space = drops_first_space;
  if (!drops_first_space) parser_->earley.AcceptString(" ");
}

Matcher::~Matcher() = default;

absl::Status Matcher::Accept(TokenId id) {
  const MatcherVocabulary& vocabulary = *parser_->vocabulary;
  return Guarded([&] {
    const bool known = id >= 0 && id < vocabulary.size;
    if (known && std::exchange(parser_->before_space, false) &&
        (vocabulary.space_first[id / 32] >> (id % 32) & 1) == 0) {
      parser_->earley.AcceptString(" ");
    }
    if (known && parser_->earley.AcceptToken(id)) return absl::OkStatus();
    return InvalidArgument("it does not allow token ", id, " where the output has it.");
  });
}

void Matcher::Undo(int tokens) { parser_->earley.Rollback(tokens); }

absl::StatusOr<bool> Matcher::FillMask(std::vector<uint32_t>& mask) {
  return Guarded([&]() -> absl::StatusOr<bool> {
    parser_->Fill(mask);
    if (!parser_->before_space) return parser_->MayEnd();
    std::vector<uint32_t> after_space;
    parser_->earley.AcceptString(" ");
    parser_->Fill(after_space);
    const bool may_end = parser_->MayEnd();
    parser_->earley.Rollback(1);
    for (size_t i = 0; i < mask.size(); ++i) {
      mask[i] |= after_space[i] & ~parser_->vocabulary->space_first[i];
    }
    return may_end;
  });
}

}  // namespace sluice
