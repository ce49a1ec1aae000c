// `sluice perplexity`: a model's perplexity on a text file, computed in this process.

#include "engine/perplexity.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/text_file.h"
#include "engine/base/usage_error.h"
#include "engine/device.h"
#include "engine/progress_pacer.h"
#include "engine/text/utf8.h"
#include "tools/cli/peer_flags.h"
#include "tools/commands.h"
#include "worker/options.h"

namespace sluice {
namespace {

using Windows = std::vector<std::vector<TokenId>>;

constexpr int kDefaultWindow = 512;

struct PerplexityOptions {
  std::vector<std::string> operands = {"", ""};  // The model and the file, unless flags give them.
  std::string file;
  std::optional<int> chunks;
  bool json = false;
  ReplicaOptions replica;
};

Command PerplexityCommand(PerplexityOptions& options) {
  Command command = {
      "sluice perplexity",
      "Measures a model's perplexity on a text file, as llama.cpp does: in windows of\n"
      "--max-model-len tokens (default: 512), of which the second half is scored.",
      {{"MODEL", &options.operands.front(), kModelHelp},
       {"FILE", &options.operands.back(), "A UTF-8 text file"},
       {"--file", &options.file, "The same as FILE"},
       {"--chunks", &options.chunks, "Scores at most this many windows", Flag::Range{1, 1 << 30}},
       {"--json", &options.json, "Prints the result as JSON"}},
      &PeerFlags()};
  for (Flag& flag : ReplicaFlags(options.replica)) command.flags.push_back(std::move(flag));
  return command;
}

absl::Status AssignOperands(PerplexityOptions& options) {
  std::vector<std::string> words = options.operands;
  std::erase(words, "");
  auto next = words.begin();
  for (std::string* target : {&options.replica.model, &options.file}) {
    if (target->empty() && next != words.end()) *target = *next++;
  }
  if (next == words.end() && !options.file.empty()) return absl::OkStatus();
  return UsageError("give one model and one text file: sluice perplexity MODEL FILE");
}

absl::StatusOr<std::string> ReadText(const std::string& file) {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(ExpandHome(file)));
  RETURN_IF_ERROR(WithContext(ValidateUtf8(text), file));
  return WithUnixLineEnds(std::move(text));
}

// Comes before the load, which may take minutes, and sizes the engine for one window at a time.
absl::StatusOr<Windows> PrepareWindows(const std::filesystem::path& model, const std::string& text,
                                       PerplexityOptions& options) {
  EngineOptions& engine = options.replica.engine;
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(model));
  const int length =
      engine.max_model_len.value_or(std::min(kDefaultWindow, config.spec.max_positions));
  if (length < kShortestWindow) {
    return UsageError("--max-model-len is ", length, ", but a window needs ", kShortestWindow,
                      " tokens or more.");
  }
  engine.max_model_len = length;
  engine.kv_cache_tokens = engine.kv_cache_tokens.value_or(length);
  engine.max_num_seqs = engine.max_num_seqs.value_or(1);

  ASSIGN_OR_RETURN(const TextFiles files, LoadText(model, config, engine));
  absl::StatusOr<Windows> windows = CutWindows(files, text, length);
  RETURN_IF_ERROR(WithContext(windows.status(), options.file));
  if (options.chunks && *options.chunks < std::ssize(*windows)) windows->resize(*options.chunks);
  return windows;
}

std::string Figure(const Perplexity& perplexity) {
  return absl::StrFormat("%.4f +/- %.4f", perplexity.value(), perplexity.standard_error());
}

std::string Report(const Perplexity& perplexity, const Windows& windows, bool json) {
  if (json) {
    return DumpJson({{"perplexity", perplexity.value()},
                     {"standard_error", perplexity.standard_error()},
                     {"scored_tokens", perplexity.tokens()},
                     {"windows", windows.size()},
                     {"window_tokens", windows.front().size()}});
  }
  return Message("Perplexity: ", Figure(perplexity), " (", perplexity.tokens(), " tokens scored; ",
                 windows.size(), " x ", windows.front().size(), " read)");
}

absl::Status Run(PerplexityOptions options) {
  RETURN_IF_ERROR(AssignOperands(options));
  ASSIGN_OR_RETURN(const std::string text, ReadText(options.file));
  RETURN_IF_ERROR(SettleDevice(options.replica.engine).status());
  ASSIGN_OR_RETURN(const std::filesystem::path path, FetchModel(options.replica));
  RETURN_IF_ERROR(SettleContext(path, options.replica));
  ASSIGN_OR_RETURN(const Windows windows, PrepareWindows(path, text, options));
  ASSIGN_OR_RETURN(LoadedModel model, LoadAndSummarize(path, options.replica));
  Engine engine(std::move(model));

  ProgressPacer pacer;
  const auto progress = [&](int done, const Perplexity& so_far) {
    if (pacer.Due()) LogInfo("Window ", done, " of ", windows.size(), ": ", Figure(so_far));
  };
  ASSIGN_OR_RETURN(const Perplexity perplexity, MeasurePerplexity(engine, windows, progress));
  std::cout << Report(perplexity, windows, options.json) << '\n';
  return absl::OkStatus();
}

}  // namespace

int RunPerplexity(std::span<char* const> arguments) {
  PerplexityOptions options;
  const std::optional<int> exit_code = ParseCommandLine(PerplexityCommand(options), arguments);
  return exit_code ? *exit_code : ExitCode(Run(std::move(options)));
}

}  // namespace sluice
