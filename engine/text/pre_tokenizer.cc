#include "engine/text/pre_tokenizer.h"

#include <string>

#include "engine/base/status.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/piece_alphabet.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

// Calls visit(begin, is_match) for the matches and the stretches between them, in order.
template <typename Visit>
absl::Status ForEachStretch(const Pattern& pattern, std::string_view text, const Visit& visit) {
  std::optional<size_t> last_end;
  for (size_t from = 0; from < text.size();) {
    ASSIGN_OR_RETURN(const std::optional<Pattern::Match> match, pattern.Find(text, from));
    if (!match) break;
    if (match->end == last_end) {  // An empty match does not count right after another match.
      from += FirstChar(text.substr(from)).length;
      continue;
    }
    const size_t done = last_end.value_or(0);
    if (done < match->begin) RETURN_IF_ERROR(visit(done, false));
    RETURN_IF_ERROR(visit(match->begin, true));
    last_end = from = match->end;
  }
  const size_t done = last_end.value_or(0);
  return done < text.size() ? visit(done, false) : absl::OkStatus();
}

// Whether two neighbouring stretches belong to one piece.
bool Joins(SplitBehavior behavior, bool left_matches, bool right_matches) {
  if (behavior == SplitBehavior::kContiguous) return left_matches == right_matches;
  if (behavior == SplitBehavior::kMergedWithPrevious) return !left_matches && right_matches;
  if (behavior == SplitBehavior::kMergedWithNext) return left_matches && !right_matches;
  return false;
}

template <typename Emit>
absl::Status ForEachPiece(const Pattern& pattern, const PreTokenizerStep& step,
                          std::string_view text, const Emit& emit) {
  size_t piece_begin = 0;
  bool last_matched = false;
  const auto end_piece = [&](size_t end) {
    const std::string_view piece = text.substr(piece_begin, end - piece_begin);
    piece_begin = end;
    const bool removed = last_matched && step.behavior == SplitBehavior::kRemoved;
    return removed || piece.empty() ? absl::OkStatus() : emit(piece);
  };
  RETURN_IF_ERROR(ForEachStretch(pattern, text, [&](size_t begin, bool is_match) {
    const bool matched = is_match != step.invert;
    if (!Joins(step.behavior, last_matched, matched)) RETURN_IF_ERROR(end_piece(begin));
    last_matched = matched;
    return absl::OkStatus();
  }));
  return end_piece(text.size());
}

void GiveOneWord(std::string_view word, WordsSink sink) {
  const uint32_t bounds[] = {0, static_cast<uint32_t>(word.size())};
  sink({word, bounds});
}

std::string Metaspace(std::string_view text, PrependScheme scheme, bool starts_input) {
  std::string marked = MarkSpaces(text);
  const bool wanted =
      scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && starts_input);
  if (wanted && !marked.starts_with(kSpaceMark)) marked.insert(0, kSpaceMark);
  return marked;
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::Create(std::span<const PreTokenizerStep> steps) {
  PreTokenizer result;
  for (const PreTokenizerStep& spec : steps) {
    result.steps_.push_back({spec, std::nullopt});
    if (!spec.pattern) continue;
    if (spec.behavior == SplitBehavior::kIsolated) {
      result.steps_.back().scanner = ScannerFor(*spec.pattern);
      if (result.steps_.back().scanner != nullptr) continue;
    }
    absl::StatusOr<Pattern> pattern = Pattern::Compile(*spec.pattern);
    if (!pattern.ok()) return WithContext(pattern.status(), "pre_tokenizer");
    result.steps_.back().pattern = *std::move(pattern);
  }
  // A last step that only spells bytes leaves nothing to do, as words are given in raw bytes.
  if (!steps.empty() && !steps.back().pattern && !steps.back().add_prefix_space &&
      !steps.back().metaspace) {
    result.steps_.pop_back();
  }
  return result;
}

absl::Status PreTokenizer::Split(std::string_view text, WordsSink sink, bool starts_input) const {
  return text.empty() ? absl::OkStatus() : RunStep(0, {text, starts_input}, sink);
}

absl::Status PreTokenizer::RunStep(size_t index, Piece piece, WordsSink sink) const {
  if (index == steps_.size()) {
    GiveOneWord(piece.text, sink);
    return absl::OkStatus();
  }
  const PreTokenizerStep& step = steps_[index].spec;
  const auto [text, starts_input] = piece;
  if (step.metaspace) {
    return Cut(index, {Metaspace(text, *step.metaspace, starts_input), starts_input}, sink);
  }
  if (step.add_prefix_space && !text.starts_with(' ')) {
    return Cut(index, {std::string(" ").append(text), starts_input}, sink);
  }
  return Cut(index, piece, sink);
}

absl::Status PreTokenizer::Cut(size_t index, Piece piece, WordsSink sink) const {
  const Step& step = steps_[index];
  if (step.scanner != nullptr) return Scan(index, piece, sink);
  if (!step.pattern) return PassOn(index, piece, sink);
  return ForEachPiece(*step.pattern, step.spec, piece.text, [&](std::string_view part) {
    return PassOn(index, {part, piece.starts_input && part.data() == piece.text.data()}, sink);
  });
}

absl::Status PreTokenizer::Scan(size_t index, Piece piece, WordsSink sink) const {
  absl::Status status;
  const auto pass_on = [&](const Words& parts) {
    for (size_t i = 0; i < parts.size() && status.ok(); ++i) {
      status = PassOn(index, {parts[i], piece.starts_input && parts.bounds[i] == 0}, sink);
    }
  };
  steps_[index].scanner(piece.text, index + 1 == steps_.size() ? sink : WordsSink(pass_on));
  return status;
}

// Bytes are spelled only for the steps after the byte-level one, and usually there are none.
absl::Status PreTokenizer::PassOn(size_t index, Piece piece, WordsSink sink) const {
  const size_t next = index + 1;
  if (next == steps_.size() || !steps_[index].spec.byte_level) return RunStep(next, piece, sink);
  return RunStep(next, {SpellBytes(piece.text), piece.starts_input}, [&](const Words& spellings) {
    for (size_t i = 0; i < spellings.size(); ++i) {
      std::string bytes;
      AppendSpelledBytes(spellings[i], bytes);
      GiveOneWord(bytes, sink);
    }
  });
}

}  // namespace sluice
