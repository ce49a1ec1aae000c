#include "engine/checkpoint/gguf_names.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

using Split = GgufName::Split;

// In `pattern`, '#' stands for a digit and '@' for a small letter.
bool EndsLike(const std::string& text, std::string_view pattern) {
  const auto fits = [](char wanted, char c) {
    if (wanted == '#') return absl::ascii_isdigit(c);
    return wanted == '@' ? absl::ascii_islower(c) : wanted == c;
  };
  return text.size() >= pattern.size() &&
         std::equal(pattern.rbegin(), pattern.rend(), text.rbegin(), fits);
}

std::string TakeEnd(std::string& text, size_t count) {
  std::string end = text.substr(text.size() - count);
  text.resize(text.size() - count);
  return end;
}

std::string LastComponent(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Vision projectors, and what macOS puts beside each file on another system's disk.
bool OnlyLooksLikeAModel(const std::string& name) {
  const std::string last = absl::AsciiStrToLower(LastComponent(name));
  return absl::StrContains(last, "mmproj") || last.starts_with("._");
}

// One for each stem: a model that is there both whole and in parts counts once, as the whole.
std::vector<GgufName> ModelsAmong(const std::vector<std::string>& names) {
  std::map<std::string, GgufName> by_stem;
  for (const std::string& name : names) {
    const std::optional<GgufName> file = GgufName::Parse(name);
    if (!file || OnlyLooksLikeAModel(name)) continue;
    GgufName& model = by_stem.try_emplace(file->stem, *file).first->second;
    if (file->split < model.split || (file->split == model.split && file->parts > model.parts)) {
      model = *file;
    }
  }
  std::vector<GgufName> models;
  models.reserve(by_stem.size());
  for (auto& [stem, model] : by_stem) models.push_back(std::move(model));
  return models;
}

// Higher for a closer match, and 0 for none. `tag` is in lower case.
int Closeness(const GgufName& model, const std::string& tag) {
  const std::string stem = absl::AsciiStrToLower(model.stem);
  const std::string first = absl::AsciiStrToLower(model.Part(0));
  if (tag == first || tag == stem) return 4;
  if (tag == LastComponent(first) || tag == LastComponent(stem)) return 3;
  int closeness = 0;
  for (size_t at = stem.find(tag); at != std::string::npos; at = stem.find(tag, at + 1)) {
    if (at > 0 && absl::ascii_isalnum(stem[at - 1])) continue;
    const size_t end = at + tag.size();
    if (end == stem.size()) return 2;
    // An underscore goes on with the word: Q4_K is not Q4_K_M.
    if (!absl::ascii_isalnum(stem[end]) && stem[end] != '_') closeness = 1;
  }
  return closeness;
}

std::vector<GgufName> ClosestTo(const std::string& tag, const std::vector<GgufName>& models) {
  std::vector<GgufName> closest;
  int best = 1;
  for (const GgufName& model : models) {
    const int closeness = Closeness(model, absl::AsciiStrToLower(tag));
    if (closeness > best) closest.clear();
    if (closeness >= best) closest.push_back(model);
    best = std::max(best, closeness);
  }
  return closest;
}

std::string Choices(const std::vector<GgufName>& models) {
  return absl::StrJoin(models, ", ",
                       [](std::string* text, const GgufName& model) { *text += model.Part(0); });
}

}  // namespace

std::optional<GgufName> GgufName::Parse(const std::string& name) {
  constexpr std::string_view kByteSuffix = "-split-@";
  constexpr std::string_view kExtension = ".gguf";
  constexpr std::string_view kNumbers = "-#####-of-#####";
  GgufName parsed = {.stem = name};
  if (EndsLike(parsed.stem, kByteSuffix)) {
    parsed.split = Split::kByBytes;
    parsed.part = TakeEnd(parsed.stem, kByteSuffix.size()).back() - 'a';
    parsed.parts = std::max(parsed.part + 1, 2);
  }
  if (!EndsLike(absl::AsciiStrToLower(parsed.stem), kExtension)) return std::nullopt;
  parsed.extension = TakeEnd(parsed.stem, kExtension.size());
  if (parsed.split == Split::kNone && EndsLike(parsed.stem, kNumbers)) {
    const std::string numbers = TakeEnd(parsed.stem, kNumbers.size());
    parsed.split = Split::kByTensors;
    parsed.part = std::stoi(numbers.substr(1)) - 1;
    parsed.parts = std::max(std::stoi(numbers.substr(numbers.rfind('-') + 1)), 1);
  }
  return parsed;
}

std::string GgufName::Part(int index) const {
  if (split == Split::kNone) return stem + extension;
  if (split == Split::kByBytes)
    return absl::StrFormat("%s%s-split-%c", stem, extension, 'a' + index);
  return absl::StrFormat("%s-%05d-of-%05d%s", stem, index + 1, parts, extension);
}

bool HasGgufModel(const std::vector<std::string>& names) { return !ModelsAmong(names).empty(); }

absl::StatusOr<std::vector<std::string>> ChooseGgufModel(const std::vector<std::string>& names,
                                                         const std::string& tag) {
  const std::vector<GgufName> models = ModelsAmong(names);
  if (models.empty()) {
    return InvalidArgument("it has no GGUF model for \":", tag, "\" to pick. Leave that out.");
  }
  const std::vector<GgufName> matches = tag.empty() ? models : ClosestTo(tag, models);
  if (matches.empty()) {
    return InvalidArgument("no GGUF model matches \"", tag, "\". There are: ", Choices(models));
  }
  if (matches.size() > 1) {
    return InvalidArgument(
        matches.size(), " GGUF models ", tag.empty() ? "are there" : "match \"" + tag + "\"",
        ". Pick one by its type or its name after a colon, as in MODEL:Q4_K_M, from: ",
        Choices(matches));
  }
  std::vector<std::string> parts(matches.front().parts);
  for (int i = 0; i < matches.front().parts; ++i) parts[i] = matches.front().Part(i);
  return parts;
}

}  // namespace sluice
