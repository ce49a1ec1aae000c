#include "tools/bench/report.h"

#include <array>

#include "absl/strings/str_format.h"
#include "engine/base/json.h"
#include "engine/base/one_line.h"

namespace sluice::bench {
namespace {

struct Row {
  const char* key;
  const char* label;
  std::optional<Distribution> Summary::* values;
};

constexpr std::array kRows = {
    Row{"ttft_ms", "First token, ms", &Summary::first_token_ms},
    Row{"itl_ms", "Between tokens, ms", &Summary::inter_token_ms},
    Row{"tpot_ms", "Per output token, ms", &Summary::per_output_token_ms},
    Row{"e2e_ms", "End to end, ms", &Summary::end_to_end_ms},
    Row{"prefill_tokens_per_second", "Prefill, tokens/s", &Summary::prefill_rate},
    Row{"decode_tokens_per_second", "Decode, tokens/s", &Summary::decode_rate}};

struct Column {
  const char* name;
  double Distribution::* value;
};

constexpr std::array kColumns = {
    Column{"mean", &Distribution::mean}, Column{"min", &Distribution::min},
    Column{"p50", &Distribution::p50},   Column{"p90", &Distribution::p90},
    Column{"p99", &Distribution::p99},   Column{"max", &Distribution::max}};

int64_t TotalTokens(const Summary& summary) {
  return summary.tokens.prompt_tokens + summary.tokens.output_tokens;
}

std::string Label(const char* text) { return absl::StrFormat("%-22s", text); }

template <typename... Values>
std::string Line(const char* label, const absl::FormatSpec<Values...>& format,
                 const Values&... values) {
  // Some values come from the server, and must not steer the terminal.
  return Label(label) + OnOneLine(absl::StrFormat(format, values...)) + "\n";
}

std::string MachineLines(const MachineLimits& machine) {
  return Line("Machine", "%s, threads: %d", machine.isa, machine.threads) +
         Line("Read bandwidth", "%.1f GB/s", machine.read_bytes_per_second / 1e9) +
         Line("FMA peak", "%.1f GFLOP/s", machine.flops_per_second / 1e9);
}

std::string TotalLines(const LoadResult& load) {
  const Summary& summary = load.summary;
  std::string text = Line("Model", "%s", load.model) + Line("Seed", "%d", load.seed);
  text += Line("Requests", "%d completed, %d failed, in %.2f s", summary.completed, summary.failed,
               summary.seconds);
  text += Line("Tokens", "%d prompt (%d cached), %d output", summary.tokens.prompt_tokens,
               summary.tokens.cached_tokens, summary.tokens.output_tokens);
  text += Line("Throughput", "%.2f requests/s, %.1f output tokens/s, %.1f total tokens/s",
               summary.completed / summary.seconds, summary.tokens.output_tokens / summary.seconds,
               TotalTokens(summary) / summary.seconds);
  text += Line("Client CPU", "%.1f%% of one core", 100 * load.client_cpu_seconds / summary.seconds);
  for (const auto& [error, count] : summary.errors) text += Line("Failed", "%d x %s", count, error);
  return text;
}

std::string DistributionLines(const Summary& summary) {
  std::string text = Label("");
  for (const Column& column : kColumns) absl::StrAppendFormat(&text, " %9s", column.name);
  for (const Row& row : kRows) {
    const std::optional<Distribution>& values = summary.*row.values;
    if (!values) continue;
    text += "\n" + Label(row.label);
    for (const Column& column : kColumns) {
      absl::StrAppendFormat(&text, " %9.2f", *values.*column.value);
    }
  }
  return text + "\n";
}

void AddMachine(const MachineLimits& machine, Json& json) {
  json["isa"] = machine.isa;
  json["threads"] = machine.threads;
  json["read_bytes_per_second"] = machine.read_bytes_per_second;
  json["flops_per_second"] = machine.flops_per_second;
}

void AddLoad(const LoadResult& load, Json& json) {
  const Summary& summary = load.summary;
  json["model"] = load.model;
  json["seed"] = load.seed;
  json["completed"] = summary.completed;
  json["failed"] = summary.failed;
  json["errors"] = summary.errors;
  json["requests_without_usage"] = summary.without_usage;
  json["duration_seconds"] = summary.seconds;
  json["client_cpu_seconds"] = load.client_cpu_seconds;
  json["prompt_tokens"] = summary.tokens.prompt_tokens;
  json["cached_tokens"] = summary.tokens.cached_tokens;
  json["output_tokens"] = summary.tokens.output_tokens;
  json["requests_per_second"] = summary.completed / summary.seconds;
  json["output_tokens_per_second"] = summary.tokens.output_tokens / summary.seconds;
  json["total_tokens_per_second"] = TotalTokens(summary) / summary.seconds;
  for (const Row& row : kRows) {
    Json& entry = json[row.key];
    if (const std::optional<Distribution>& values = summary.*row.values) {
      for (const Column& column : kColumns) entry[column.name] = *values.*column.value;
    }
  }
}

}  // namespace

std::string FormatTable(const Report& report) {
  std::string text = report.machine ? MachineLines(*report.machine) : "";
  if (!report.load) return text;
  text += (text.empty() ? "" : "\n") + TotalLines(*report.load);
  if (report.load->summary.completed > 0) text += "\n" + DistributionLines(report.load->summary);
  return text;
}

std::string FormatJson(const Report& report) {
  Json json = Json::object();
  if (report.machine) AddMachine(*report.machine, json);
  if (report.load) AddLoad(*report.load, json);
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace sluice::bench
