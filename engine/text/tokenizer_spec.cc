#include "engine/text/tokenizer_spec.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/text/normalizer.h"
#include "engine/text/piece_alphabet.h"
#include "engine/text/tokenizer_json_reader.h"
#include "engine/text/word_scanner.h"

namespace sluice {
namespace {

absl::Status Unsupported(std::string_view what, std::string_view supported) {
  return absl::UnimplementedError(Message(what, " is not supported; supported: ", supported));
}

absl::Status ReadBool(const Json& object, std::string_view key, bool& value) {
  const Json* member = FindMember(object, key);
  if (member == nullptr) return absl::OkStatus();
  if (!member->is_boolean()) return InvalidArgument(key, " must be true or false");
  value = member->get<bool>();
  return absl::OkStatus();
}

absl::StatusOr<std::string> GetString(const Json& object, std::string_view key) {
  const Json* member = FindMember(object, key);
  if (member == nullptr || !member->is_string()) return InvalidArgument(key, " must be a string");
  return member->get<std::string>();
}

absl::StatusOr<const Json*> GetArray(const Json& object, std::string_view key) {
  const Json* member = FindMember(object, key);
  if (member == nullptr || !member->is_array()) return InvalidArgument(key, " must be a list");
  return member;
}

// JSON null where the member is absent.
const Json& Member(const Json& object, std::string_view key) {
  static const Json kNull;
  const Json* member = FindMember(object, key);
  return member == nullptr ? kNull : *member;
}

bool IsString(const Json& value, std::string_view text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

// One stage of the pipeline and its "type".
struct Stage {
  std::string type;
  const Json* json;
};

// The stages of `node` in order, with each Sequence replaced by the members of its `list_key`.
absl::StatusOr<std::vector<Stage>> Flatten(const Json& node, std::string_view list_key) {
  std::vector<Stage> stages;
  if (node.is_null()) return stages;
  ASSIGN_OR_RETURN(std::string type, GetString(node, "type"));
  if (type != "Sequence") return std::vector<Stage>{{std::move(type), &node}};
  ASSIGN_OR_RETURN(const Json* members, GetArray(node, list_key));
  for (const Json& member : *members) {
    ASSIGN_OR_RETURN(const std::vector<Stage> inner, Flatten(member, list_key));
    stages.insert(stages.end(), inner.begin(), inner.end());
  }
  return stages;
}

absl::Status ParseModel(const Json& model, TokenizerSpec& spec) {
  if (!model.is_object()) return InvalidArgument("must be an object");
  // The oldest files give no type.
  if (const Json& type = Member(model, "type"); !type.is_null() && type != "BPE") {
    return Unsupported(Message("type ", DumpJson(type)), "BPE");
  }
  RETURN_IF_ERROR(ReadBool(model, "byte_fallback", spec.model.byte_fallback));
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = Member(model, key);
    const bool unset = value.is_null() || value == 0 || value == Json("");
    if (!unset) return Unsupported(Message(key, " ", DumpJson(value)), "null");
  }
  if (spec.model.ids.empty()) return InvalidArgument("vocab must map tokens to ids");
  // A list of merges has been taken out of the tree.
  if (FindMember(model, "merges") != nullptr) return InvalidArgument("merges must be a list");
  if (FindMember(model, "unk_token") != nullptr) {
    ASSIGN_OR_RETURN(spec.model.unknown_token, GetString(model, "unk_token"));
  }
  RETURN_IF_ERROR(ReadBool(model, "fuse_unk", spec.model.fuse_unknown));
  return ReadBool(model, "ignore_merges", spec.model.ignore_merges);
}

absl::Status ParseAddedTokens(const Json& list, TokenizerSpec& spec) {
  if (!list.is_null() && !list.is_array()) return InvalidArgument("must be a list");
  for (const Json& entry : list) {
    AddedToken token;
    ASSIGN_OR_RETURN(token.content, GetString(entry, "content"));
    RETURN_IF_ERROR(ReadBool(entry, "special", token.special));
    RETURN_IF_ERROR(ReadBool(entry, "normalized", token.normalized));
    RETURN_IF_ERROR(ReadBool(entry, "single_word", token.single_word));
    RETURN_IF_ERROR(ReadBool(entry, "lstrip", token.lstrip));
    RETURN_IF_ERROR(ReadBool(entry, "rstrip", token.rstrip));
    // Early Llama 2 files ask for this by mistake: "<s>" would be found only after a space.
    if (token.special && spec.normalizer.prepend_mark) token.normalized = false;
    token.name = token.content;
    if (token.normalized) {
      token.name = Normalize({token.name, std::string(token.name.size(), 0)}, spec.normalizer).text;
    }
    if (token.name.size() > kMaxAddedTokenBytes) {
      return InvalidArgument("a token of ", token.name.size(), " bytes exceeds the limit of ",
                             kMaxAddedTokenBytes);
    }
    if (!token.content.empty()) spec.added_tokens.push_back(std::move(token));
  }
  return absl::OkStatus();
}

absl::Status CheckReplace(const Json& stage, std::string_view from, std::string_view to) {
  const Json& pattern = Member(stage, "pattern");
  const Json& content = Member(stage, "content");
  if (IsString(Member(pattern, "String"), from) && IsString(content, to)) return absl::OkStatus();
  return Unsupported(Message("Replace of ", DumpJson(pattern), " by ", DumpJson(content)),
                     Message('"', from, "\" by \"", to, '"'));
}

absl::Status AddNormalizerStage(const Stage& stage, NormalizerSpec& spec) {
  const auto& [type, json] = stage;
  if (type == "Replace") {
    spec.mark_spaces = true;
    return CheckReplace(*json, " ", kSpaceMark);
  }
  if (type == "Prepend") {
    const Json& text = Member(*json, "prepend");
    const bool again = std::exchange(spec.prepend_mark, true);
    if (!again && IsString(text, kSpaceMark)) return absl::OkStatus();
    return Unsupported("Prepend of " + DumpJson(text), "one ▁");
  }
  if (type != "NFC" && type != "NFD" && type != "NFKC" && type != "NFKD") {
    return Unsupported(type, "NFC, NFD, NFKC, NFKD, Prepend, Replace, Sequence");
  }
  if (spec.mark_spaces) return Unsupported(type + " after Replace", type + " before it");
  // Any run of normal forms equals one: the last decides on composition, and K is never undone.
  spec.form = {.compatibility = type.starts_with("NFK") || (spec.form && spec.form->compatibility),
               .composed = type.ends_with('C')};
  return absl::OkStatus();
}

absl::Status ParseNormalizer(const Json& normalizer, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const std::vector<Stage> stages, Flatten(normalizer, "normalizers"));
  for (const Stage& stage : stages) RETURN_IF_ERROR(AddNormalizerStage(stage, spec.normalizer));
  return absl::OkStatus();
}

absl::StatusOr<SplitBehavior> ParseBehavior(const std::string& name) {
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  return Unsupported("behavior " + name,
                     "Isolated, Removed, Contiguous, MergedWithPrevious, MergedWithNext");
}

absl::StatusOr<std::string> ParsePattern(const Json& pattern) {
  if (FindMember(pattern, "String") == nullptr) return GetString(pattern, "Regex");
  ASSIGN_OR_RETURN(const std::string literal, GetString(pattern, "String"));
  std::string escaped;
  for (const char c : literal) {
    if (absl::ascii_ispunct(c)) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

absl::StatusOr<PrependScheme> ParseMetaspace(const Json& stage) {
  if (const Json& mark = Member(stage, "replacement"); !IsString(mark, kSpaceMark)) {
    return Unsupported("replacement " + DumpJson(mark), kSpaceMark);
  }
  bool add_prefix_space = true;  // Older files have this and no scheme.
  RETURN_IF_ERROR(ReadBool(stage, "add_prefix_space", add_prefix_space));
  const Json& scheme = Member(stage, "prepend_scheme");
  if (!add_prefix_space || scheme == "never") return PrependScheme::kNever;
  if (scheme.is_null() || scheme == "always") return PrependScheme::kAlways;
  if (scheme == "first") return PrependScheme::kFirst;
  return Unsupported("prepend_scheme " + DumpJson(scheme), "always, first, never");
}

absl::StatusOr<PreTokenizerStep> ParsePreTokenizerStep(const Stage& stage) {
  PreTokenizerStep step;
  if (stage.type == "ByteLevel") {
    bool use_regex = true;
    RETURN_IF_ERROR(ReadBool(*stage.json, "use_regex", use_regex));
    RETURN_IF_ERROR(ReadBool(*stage.json, "add_prefix_space", step.add_prefix_space));
    if (use_regex) step.pattern = kGpt2Pattern;
    step.byte_level = true;
  } else if (stage.type == "Digits") {
    bool individual = false;
    RETURN_IF_ERROR(ReadBool(*stage.json, "individual_digits", individual));
    step.pattern = kDigitPattern;
    step.behavior = individual ? SplitBehavior::kIsolated : SplitBehavior::kContiguous;
  } else if (stage.type == "Split") {
    ASSIGN_OR_RETURN(step.pattern, ParsePattern(Member(*stage.json, "pattern")));
    ASSIGN_OR_RETURN(const std::string behavior, GetString(*stage.json, "behavior"));
    ASSIGN_OR_RETURN(step.behavior, ParseBehavior(behavior));
    RETURN_IF_ERROR(ReadBool(*stage.json, "invert", step.invert));
  } else if (stage.type == "Metaspace") {
    bool split = true;
    RETURN_IF_ERROR(ReadBool(*stage.json, "split", split));
    ASSIGN_OR_RETURN(step.metaspace, ParseMetaspace(*stage.json));
    if (split) step.pattern = kSpaceMark;
    step.behavior = SplitBehavior::kMergedWithNext;
  } else {
    return Unsupported(stage.type, "ByteLevel, Digits, Metaspace, Split, Sequence");
  }
  return step;
}

absl::Status ParsePreTokenizer(const Json& pre_tokenizer, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const std::vector<Stage> stages, Flatten(pre_tokenizer, "pretokenizers"));
  if (stages.size() > kMaxPreTokenizerSteps) {
    return InvalidArgument(stages.size(), " steps exceed the limit of ", kMaxPreTokenizerSteps);
  }
  for (const Stage& stage : stages) {
    ASSIGN_OR_RETURN(spec.pre_tokenizer.emplace_back(), ParsePreTokenizerStep(stage));
  }
  const auto count = std::ranges::count_if(spec.pre_tokenizer, &PreTokenizerStep::byte_level);
  if (count > 1) return Unsupported(Message("having ", count, " ByteLevel steps"), "one");
  spec.model.byte_level = count == 1;
  if (spec.model.byte_level && spec.model.byte_fallback) {
    return Unsupported("ByteLevel with the model's byte_fallback", "one of the two");
  }
  return absl::OkStatus();
}

absl::Status AppendTemplateIds(const Json& processor, const Json& piece,
                               std::vector<TokenId>& ids) {
  ASSIGN_OR_RETURN(const std::string name, GetString(Member(piece, "SpecialToken"), "id"));
  const Json& list = Member(Member(Member(processor, "special_tokens"), name), "ids");
  if (!list.is_array()) return InvalidArgument("special_tokens gives no ids for \"", name, "\"");
  for (const Json& id : list) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
      return InvalidArgument("the id of \"", name, "\" must be from 0 to ", kMaxTokenId);
    }
    ids.push_back(id.get<TokenId>());
  }
  return absl::OkStatus();
}

absl::Status ParseTemplate(const Json& processor, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const Json* pieces, GetArray(processor, "single"));
  int texts = 0;
  for (const Json& piece : *pieces) {
    if (FindMember(piece, "Sequence") != nullptr) {
      ++texts;
    } else {
      RETURN_IF_ERROR(AppendTemplateIds(processor, piece, texts == 0 ? spec.prefix : spec.suffix));
    }
    if (std::max(pieces->size() - 1, spec.prefix.size() + spec.suffix.size()) > kMaxFramingTokens) {
      return InvalidArgument("single adds more than the limit of ", kMaxFramingTokens, " tokens");
    }
  }
  if (texts != 1) return InvalidArgument("single must hold the text once, not ", texts, " times");
  return absl::OkStatus();
}

absl::Status ParsePostProcessor(const Json& processor, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const std::vector<Stage> stages, Flatten(processor, "processors"));
  int templates = 0;
  for (const auto& [type, json] : stages) {
    if (type == "ByteLevel") continue;  // It only trims offsets.
    if (type != "TemplateProcessing") {
      return Unsupported(type, "ByteLevel, TemplateProcessing, Sequence");
    }
    if (++templates > 1) return Unsupported("a second TemplateProcessing", "one");
    RETURN_IF_ERROR(ParseTemplate(*json, spec));
  }
  return absl::OkStatus();
}

// After a Fuse, which sets `fused`, a stage sees the whole text and not each token.
absl::Status AddPieceDecoderStage(const Stage& stage, bool& fused, DecoderSpec& spec) {
  const auto& [type, json] = stage;
  if (type == "Fuse") {
    fused = true;
  } else if (type == "Replace") {
    RETURN_IF_ERROR(CheckReplace(*json, kSpaceMark, " "));
    spec.unmark_spaces = true;
  } else if (type == "ByteFallback" && !fused) {
    spec.byte_tokens = true;
  } else if (type == "Metaspace" && !fused) {
    ASSIGN_OR_RETURN(const PrependScheme scheme, ParseMetaspace(*json));
    spec.unmark_spaces = true;
    spec.drops_first_space = scheme != PrependScheme::kNever;
  } else if (type == "Strip" && fused && Member(*json, "content") == " " &&
             Member(*json, "start") == 1 && Member(*json, "stop") == 0) {
    spec.drops_first_space = true;
  } else {
    return Unsupported(type + " without a ByteLevel pre-tokenizer",
                       "Replace or Metaspace, ByteFallback, Fuse and a Strip of the first space, "
                       "in this order");
  }
  return absl::OkStatus();
}

absl::Status ParseDecoder(const Json& decoder, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const std::vector<Stage> stages, Flatten(decoder, "decoders"));
  if (stages.empty()) return InvalidArgument("must be given");
  spec.decoder.byte_level = spec.model.byte_level;
  bool fused = false;
  for (const Stage& stage : stages) {
    if (!spec.decoder.byte_level) {
      RETURN_IF_ERROR(AddPieceDecoderStage(stage, fused, spec.decoder));
    } else if (stage.type != "ByteLevel") {
      return Unsupported(stage.type, "ByteLevel, as in the pre-tokenizer");
    }
  }
  if (!spec.decoder.byte_level || stages.size() == 1) return absl::OkStatus();
  return Unsupported(Message("having ", stages.size(), " ByteLevel steps"), "one");
}

}  // namespace

absl::StatusOr<TokenizerSpec> ParseTokenizerJson(std::string_view text) {
  using SectionParser = absl::Status (*)(const Json&, TokenizerSpec&);
  constexpr std::pair<const char*, SectionParser> kSections[] = {
      {"model", ParseModel},
      {"normalizer", ParseNormalizer},
      {"added_tokens", ParseAddedTokens},  // Needs the normalizer.
      {"pre_tokenizer", ParsePreTokenizer},
      {"post_processor", ParsePostProcessor},
      {"decoder", ParseDecoder}};  // Needs the pre-tokenizer.

  TokenizerSpec spec;
  ASSIGN_OR_RETURN(const Json root, ReadTokenizerJson(text, spec.model));
  for (const auto& [name, parse] : kSections) {
    RETURN_IF_ERROR(WithContext(parse(Member(root, name), spec), name));
  }
  return spec;
}

}  // namespace sluice
