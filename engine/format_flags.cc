#include "engine/format_flags.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "engine/base/usage_error.h"
#include "engine/checkpoint/gguf.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/recoded_checkpoint.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::array kAtLoad = {Encoding::kFp8, Encoding::kInt8, Encoding::kQ8_0};
constexpr std::array kStoredForms = {"compressed-tensors", "fbgemm_fp8", "modelopt", "bitsandbytes",
                                     "gguf"};
constexpr const char* kQuantizeAtLoad = "--quantization fp8, llm-int8 or q8_0 quantizes at load.";

// Empty for none.
std::string QuantizationName(const EngineOptions& options) {
  const std::string name = absl::AsciiStrToLower(options.quantization);
  return name == "none" ? "" : name;
}

absl::Status Contradiction(const char* flag, const std::string& value, const fs::path& model,
                           const std::string& fact, const std::string& advice = "") {
  return UsageError(flag, " is ", value, ", but ", model.string(), " ", fact,
                    ". Leave the flag out", advice.empty() ? "." : "; " + advice);
}

std::string Declaration(const QuantizationConfig& declared) {
  return Message("is already in ", NameOf(declared.quantization.encoding), ", by ",
                 declared.method);
}

// For a flag that names a form in which weights are stored.
absl::Status CheckStoredForm(const char* flag, const std::string& form, const fs::path& model,
                             const QuantizationConfig& declared) {
  const bool gguf = IsGgufPath(model);
  if (form == (gguf ? "gguf" : declared.method)) return absl::OkStatus();
  if (gguf) return Contradiction(flag, form, model, "is a GGUF file");
  if (declared.quantization.encoding != Encoding::kFloat) {
    return Contradiction(flag, form, model, Declaration(declared));
  }
  return Contradiction(flag, form, model, "is a folder that declares no quantization",
                       kQuantizeAtLoad);
}

bool HasFilesOf(const fs::path& folder, const WeightFormat& format) {
  return NameExists(folder / format.single) || NameExists(folder / format.index);
}

}  // namespace

absl::Status CheckQuantizationName(const EngineOptions& options) {
  const std::string name = QuantizationName(options);
  if (name.empty() || std::ranges::count(kStoredForms, name) > 0) return absl::OkStatus();
  const std::optional<Encoding> encoding = EncodingNamed(name);
  if (encoding && (options.load_format == "dummy" || std::ranges::count(kAtLoad, *encoding) > 0)) {
    return absl::OkStatus();
  }
  std::string any;
  for (const Encoding each : QuantizedEncodings()) any += Message(" ", NameOf(each));
  return UsageError(
      "--quantization is ", options.quantization,
      ", but only fp8, llm-int8 and q8_0 are made at load. A model that is already quantized needs",
      " no flag, though it may be given its own of: ", absl::StrJoin(kStoredForms, ", "),
      ". --load-format dummy takes any of:", any, ".");
}

absl::StatusOr<Encoding> RequestedEncoding(const fs::path& model,
                                           const QuantizationConfig& declared,
                                           const EngineOptions& options) {
  RETURN_IF_ERROR(CheckQuantizationName(options));
  const std::string name = QuantizationName(options);
  if (name.empty()) return Encoding::kFloat;
  const std::optional<Encoding> asked = EncodingNamed(name);
  if (!asked) {
    RETURN_IF_ERROR(CheckStoredForm("--quantization", name, model, declared));
    return Encoding::kFloat;
  }
  const Encoding stored = declared.quantization.encoding;
  // The layers that its maker left in floats stay so.
  if (Satisfies(stored, *asked)) return Encoding::kFloat;
  if (stored == Encoding::kFloat || options.load_format == "dummy") return *asked;
  return Contradiction("--quantization", name, model, Declaration(declared));
}

absl::Status CheckLoadFormat(const fs::path& model, const QuantizationConfig& declared,
                             const EngineOptions& options) {
  const std::string& name = options.load_format;
  if (name == "auto" || name == "dummy") return absl::OkStatus();
  if (name == "gguf" || name == "bitsandbytes" || IsGgufPath(model)) {
    return CheckStoredForm("--load-format", name, model, declared);
  }
  const auto& [safetensors, pytorch] = kWeightFormats;
  const WeightFormat& asked = name == "pt" ? pytorch : safetensors;
  const WeightFormat& other = name == "pt" ? safetensors : pytorch;
  if (HasFilesOf(model, asked) || !HasFilesOf(model, other)) return absl::OkStatus();
  return Contradiction("--load-format", name, model,
                       Message("has its weights in ", other.description, " files"));
}

}  // namespace sluice
