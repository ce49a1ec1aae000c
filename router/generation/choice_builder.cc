#include "router/generation/choice_builder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>
#include <utility>

#include "engine/text/utf8.h"

namespace sluice {
namespace {

// JSON has no infinity. OpenAI's API uses this value too.
constexpr float kLowestLogprob = -9999;

float Finite(float logprob) {
  return std::isfinite(logprob) ? std::max(logprob, kLowestLogprob) : kLowestLogprob;
}

ScoredToken Finite(ScoredToken token) {
  token.logprob = Finite(token.logprob);
  for (TokenLogprob& alternative : token.top) alternative.logprob = Finite(alternative.logprob);
  return token;
}

template <typename T>
void MoveAppend(std::vector<T>& from, std::vector<T>& to) {
  std::ranges::move(from, std::back_inserter(to));
}

void AppendAnswer(AnswerPart answer, Choice& choice) {
  choice.reasoning += answer.reasoning;
  choice.text += answer.text;
  for (ToolCall& call : answer.calls) AppendCall(std::move(call), choice.tool_calls);
}

}  // namespace

ChoiceBuilder::ChoiceBuilder(const ValidRequest& request, int index)
    : request_(request),
      prompt_(request.PromptOf(index)),
      index_(index),
      detokenizer_(request.model->text->tokenizer,
                   request.continues_prompt ? prompt_.ids : std::span<const TokenId>(),
                   request.skip_special_tokens),
      stops_(request.stop, request.include_stop_str_in_output) {
  const AnswerShape& shape = request.answer.shape;
  if (!shape.only_text()) parser_.emplace(shape, prompt_.seed, index);
}

SequenceSpec ChoiceBuilder::Restart() {
  prompt_scores_.clear();
  if (!started_) cached_tokens_ = 0;
  SequenceSpec spec = {.prompt_ids = prompt_.ids,
                       .output_ids = output_ids_,
                       .sampling = request_.sampling,
                       .max_tokens = prompt_.max_tokens,
                       .min_tokens = request_.min_tokens,
                       .stop_token_ids = request_.stop_token_ids,
                       .ignore_eos = request_.ignore_eos,
                       .logprobs = request_.logprobs,
                       .priority = request_.priority,
                       .cache_salt = request_.cache_salt,
                       .weights_fingerprint = request_.model->weights_fingerprint};
  spec.sampling.seed = prompt_.seed;
  spec.sampling.choice = index_ % request_.n;
  if (request_.answer.grammar) {
    spec.grammar = &*request_.answer.grammar;
    spec.drops_first_space = drops_first_space_;
  }
  if (request_.echo && !started_) spec.prompt_logprobs = request_.logprobs;
  return spec;
}

std::optional<Choice> ChoiceBuilder::Add(SequenceUpdate update) {
  if (!started_) cached_tokens_ = std::max(cached_tokens_, update.cached_tokens);
  MoveAppend(update.prompt_scores, prompt_scores_);
  if (update.tokens.empty() && update.finish == FinishReason::kNone) return std::nullopt;

  Choice part = {.index = index_, .first = !std::exchange(started_, true)};
  if (part.first && request_.echo) AddEcho(part);
  for (ScoredToken& token : update.tokens) {
    if (!Stopped()) AddToken(std::move(token), part);
  }
  if (update.finish != FinishReason::kNone || Stopped()) Finish(update.finish, part);
  return part;
}

std::optional<Choice> ChoiceBuilder::FinishIfComplete() {
  if (output_ids_.empty()) return std::nullopt;
  if (IsStopId(output_ids_.back())) return Add({.finish = FinishReason::kStop});
  if (completion_tokens() >= prompt_.max_tokens) return Add({.finish = FinishReason::kLength});
  return std::nullopt;
}

void ChoiceBuilder::AddEcho(Choice& part) {
  part.text = prompt_.echo_text;
  characters_ = CountUtf8Chars(part.text);
  if (!request_.logprobs) return;

  prompt_scores_.insert(prompt_scores_.begin(), {.id = prompt_.ids.front()});
  // With a context it keeps every space. The client's text tells which are SentencePiece's own.
  Detokenizer detokenizer(request_.model->text->tokenizer, prompt_.ids,
                          /*skip_special_tokens=*/false);
  std::string_view rest = part.text;
  int offset = 0;
  for (ScoredToken& score : std::exchange(prompt_scores_, {})) {
    const std::string piece = detokenizer.Push(score.id);
    // A token that the tokenizer added, such as BOS, is not in the client's text.
    const bool added = request_.tokenizer().IsSpecial(score.id) && !rest.starts_with(piece);
    const bool extra_space = request_.tokenizer().drops_first_space() && piece.starts_with(' ') &&
                             !rest.starts_with(piece);
    part.logprobs.push_back({.score = Finite(std::move(score)),
                             .scored = !part.logprobs.empty(),
                             .hidden = added,
                             .drops_space = extra_space,
                             .text_offset = offset});
    if (added) continue;
    const std::string_view covered = rest.substr(0, piece.size() - (extra_space ? 1 : 0));
    offset += CountUtf8Chars(covered);
    rest.remove_prefix(covered.size());
  }
}

void ChoiceBuilder::AddToken(ScoredToken token, Choice& part) {
  const TokenId id = token.id;
  const std::optional<char> marker = request_.answer.shape.markers.StandInFor(id);
  const bool hidden =
      (IsStopId(id) && !request_.include_stop_str_in_output) ||
      (request_.skip_special_tokens && request_.tokenizer().IsSpecial(id) && !marker);
  output_ids_.push_back(id);
  part.token_ids.push_back(id);
  if (request_.logprobs) {
    part.logprobs.push_back({.score = Finite(std::move(token)),
                             .hidden = hidden,
                             .drops_space = detokenizer_.drops_next_space(),
                             .text_offset = characters_});
  }
  if (!hidden) AddText(marker ? detokenizer_.Flush() + *marker : detokenizer_.Push(id), part);
}

void ChoiceBuilder::AddText(const std::string& piece, Choice& part) {
  characters_ += CountUtf8Chars(piece);
  Show(completion_tokens() <= request_.min_tokens ? piece : stops_.Push(piece), part);
}

void ChoiceBuilder::Show(const std::string& text, Choice& part) {
  AppendAnswer(parser_ ? parser_->Push(text) : AnswerPart{.text = text}, part);
}

void ChoiceBuilder::Finish(FinishReason worker_reason, Choice& part) {
  if (!Stopped()) AddText(detokenizer_.Flush(), part);
  if (!Stopped()) Show(stops_.Flush(), part);
  if (parser_) AppendAnswer(parser_->Flush(), part);
  part.finish = Stopped() ? FinishReason::kStop : worker_reason;

  ChoiceSummary& summary = part.summary;
  summary.cached_tokens = cached_tokens_;
  if (part.finish != FinishReason::kStop) return;
  summary.called_tools = parser_ && parser_->MadeSoundCalls();
  if (const std::optional<size_t> match = stops_.match()) {
    summary.stop_string = request_.stop[*match];
  } else if (!output_ids_.empty() &&
             std::ranges::binary_search(request_.stop_token_ids, output_ids_.back())) {
    summary.stop_token_id = output_ids_.back();
  }
}

// Whether the router ends the choice, whatever the worker does.
bool ChoiceBuilder::Stopped() const { return stops_.stopped() || (parser_ && parser_->ended()); }

// Under a grammar, ignore_eos only puts off the end until the grammar allows nothing more.
bool ChoiceBuilder::IsStopId(TokenId id) const {
  const bool ends_at_eos = !request_.ignore_eos || request_.answer.grammar;
  return std::ranges::binary_search(request_.stop_token_ids, id) ||
         (ends_at_eos && std::ranges::count(request_.model->eos_token_ids, id) > 0);
}

void AppendPart(Choice part, Choice& whole) {
  whole.index = part.index;
  AppendAnswer({std::move(part.reasoning), std::move(part.text), std::move(part.tool_calls)},
               whole);
  MoveAppend(part.logprobs, whole.logprobs);
  MoveAppend(part.token_ids, whole.token_ids);
  whole.finish = part.finish;
  whole.summary = std::move(part.summary);
}

}  // namespace sluice
