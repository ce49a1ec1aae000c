// utf8proc supplies the character data only. Its own normalizer takes quadratic time on a run of
// combining marks and cannot tell where a character came from.
#include "engine/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "engine/base/check.h"
#include "engine/text/byte_scan.h"
#include "engine/text/character_memo.h"
#include "engine/text/piece_alphabet.h"
#include "engine/text/unicode_tables.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

struct Character {
  utf8proc_int32_t code;
  uint8_t combining_class;  // 0 for a starter.
  bool plain;
};

bool IsNeverNormalized(char32_t code) {
  const CodeRange* range = std::ranges::lower_bound(kNeverNormalized, code, {}, &CodeRange::last);
  return range != std::end(kNeverNormalized) && range->first <= code;
}

void AppendDecomposed(char32_t code, bool plain, bool compatibility, std::vector<Character>& out) {
  const auto whole = static_cast<utf8proc_int32_t>(code);
  if (code < 0x80 || IsNeverNormalized(code)) return out.push_back({whole, 0, plain});
  std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the most.
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(whole, parts.data(), parts.size(), options, nullptr);
  SLUICE_CHECK(count > 0 && count <= std::ssize(parts));
  for (int i = 0; i < count; ++i) {
    const auto combining_class = utf8proc_get_property(parts[i])->combining_class;
    out.push_back({parts[i], static_cast<uint8_t>(combining_class), plain});
  }
}

void SortCombiningMarks(std::vector<Character>& characters) {
  const auto is_starter = [](const Character& c) { return c.combining_class == 0; };
  for (auto run = characters.begin(); run != characters.end();) {
    run = std::find_if_not(run, characters.end(), is_starter);
    const auto run_end = std::find_if(run, characters.end(), is_starter);
    if (run_end - run > 1) std::ranges::stable_sort(run, run_end, {}, &Character::combining_class);
    run = run_end;
  }
}

std::optional<utf8proc_int32_t> ComposePair(utf8proc_int32_t first, utf8proc_int32_t second) {
  // utf8proc 2.8 takes this vowel for a final consonant, and loses it after a Hangul syllable.
  constexpr utf8proc_int32_t kHangulOYae = 0x11A7;
  constexpr utf8proc_int32_t kFirstCombining = 0x300;
  if (second < kFirstCombining || second == kHangulOYae) return std::nullopt;
  utf8proc_int32_t pair[] = {first, second};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair, 2, options) != 1 || IsNeverNormalized(pair[0])) {
    return std::nullopt;
  }
  return pair[0];
}

void Compose(std::vector<Character>& characters) {
  size_t kept = 0;
  Character* starter = nullptr;
  for (const Character next : characters) {
    const bool reaches_starter =
        starter != nullptr && (starter == &characters[kept - 1] ||
                               characters[kept - 1].combining_class < next.combining_class);
    const auto composed = reaches_starter ? ComposePair(starter->code, next.code) : std::nullopt;
    if (composed) {
      starter->code = *composed;
      starter->plain |= next.plain;
      continue;
    }
    if (next.combining_class == 0) starter = &characters[kept];
    characters[kept++] = next;
  }
  characters.resize(kept);
}

MaskedText AddSpaceMarks(MaskedView input, const NormalizerSpec& spec) {
  MaskedText output;
  if (spec.prepend_mark && !input.text.empty()) {
    output = {std::string(kSpaceMark), std::string(kSpaceMark.size(), input.mask[0])};
  }
  // The mask changes seldom, so it is made a run at a time.
  for (size_t at = 0; at < input.text.size();) {
    const char value = input.mask[at];
    const size_t end = input.mask.find(value == 0 ? MaskedView::kPlain : 0, at);
    const std::string_view run = input.text.substr(at, end - at);
    output.text += spec.mark_spaces ? MarkSpaces(run) : run;
    output.mask.resize(output.text.size(), value);
    at += run.size();
  }
  return output;
}

void AppendNormalized(MaskedView input, NormalForm form, MaskedText& output) {
  std::vector<Character> characters;
  for (size_t at = 0; at < input.text.size();) {
    const auto [code, length] = FirstChar(input.text.substr(at));
    AppendDecomposed(code, input.Slice(at, at + length).HasPlain(), form.compatibility, characters);
    at += length;
  }
  SortCombiningMarks(characters);
  if (form.composed) Compose(characters);
  for (const Character& character : characters) {
    AppendUtf8(character.code, output.text);
    output.mask.resize(output.text.size(), character.plain ? MaskedView::kPlain : 0);
  }
}

// Whether the form leaves a character alone and never joins it to the one before. Only marks and
// Hangul's letters do the latter.
[[gnu::noinline]] bool LookUpStable(char32_t code, NormalForm form) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  if (category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
      (code >= 0x1100 && code < 0x1200)) {
    return false;
  }
  std::string character;
  AppendUtf8(code, character);
  MaskedText normalized;
  AppendNormalized({character, std::string(character.size(), 0)}, form, normalized);
  return normalized.text == character;
}

constinit CharacterMemo stable_characters[2][2];

// The first character from `at` on that is stable, or that is not; else the end.
template <bool kStable>
size_t FindCharacter(std::string_view text, size_t at, NormalForm form) {
  CharacterMemo& memo = stable_characters[form.compatibility][form.composed];
  const auto look_up = [form](char32_t code) { return LookUpStable(code, form); };
  while (at < text.size()) {
    if (!kStable && at + 8 <= text.size() && (LoadEight(&text[at]) & kTopBits) == 0) {
      at += 8;
      continue;
    }
    const auto [code, length] = DecodeChar(&text[at]);
    if ((memo.Get(code, look_up) != 0) == kStable) break;
    at += length;
  }
  return at;
}

}  // namespace

// Most text is in its form already, so only the runs of other characters are worked on, each with
// the character before it.
MaskedText Normalize(MaskedView input, NormalForm form) {
  const std::string_view text = input.text;
  MaskedText output;
  for (size_t done = 0; done < text.size();) {
    size_t begin = FindCharacter<false>(text, done, form);
    const size_t end = FindCharacter<true>(text, begin, form);
    if (begin > done && begin < end) begin -= LastChar(text.substr(0, begin)).length;
    output.text += text.substr(done, begin - done);
    output.mask += input.mask.substr(done, begin - done);
    AppendNormalized(input.Slice(begin, end), form, output);
    done = end;
  }
  return output;
}

MaskedText Normalize(MaskedView input, const NormalizerSpec& spec) {
  if (!spec.form) return AddSpaceMarks(input, spec);
  MaskedText output = Normalize(input, *spec.form);
  if (spec.prepend_mark || spec.mark_spaces) return AddSpaceMarks(output.view(), spec);
  return output;
}

}  // namespace sluice
