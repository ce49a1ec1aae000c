#include "tools/bench/bench.h"

#include <csignal>
#include <ctime>
#include <iostream>
#include <random>

#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "kernels/cpu/limits.h"
#include "proto/transport.h"
#include "tools/bench/load.h"
#include "tools/bench/openai.h"
#include "tools/bench/options.h"
#include "tools/bench/report.h"

namespace sluice {
namespace bench {
namespace {

absl::StatusOr<std::unique_ptr<Target>> Connect(const Options& options) {
  TargetOptions target{.url = options.url,
                       .model = options.model,
                       .api_key = options.api_key,
                       .chat = options.endpoint == "chat",
                       .timeout = Seconds(options.timeout),
                       .workload = options.workload};
  ASSIGN_OR_RETURN(target.fields, GenerationFields(options.output_len, options.temperature,
                                                   options.top_k, options.extra_body));
  ASSIGN_OR_RETURN(target.tls, LoadClientTls(kTlsPrefix, options.tls));
  target.tls.enabled = UsesTls(options.url);
  return options.url.starts_with("grpc") ? ConnectGrpc(target) : ConnectHttp(target);
}

// Uses prompts that the measured requests do not, so that it leaves them nothing in a cache.
absl::Status WarmUp(Target& target, const Options& options) {
  const Schedule schedule{.first_index = options.num_prompts,
                          .count = options.num_warmups,
                          .max_concurrency = options.max_concurrency.value_or(1)};
  for (const Record& record : RunLoad(target, schedule)) {
    if (!record.error.empty()) return absl::UnavailableError("the warm-up failed: " + record.error);
  }
  return absl::OkStatus();
}

Schedule MeasuredSchedule(const Options& options) {
  const int count = options.num_prompts;
  if (options.request_rate == 0) {
    return {.count = count, .max_concurrency = options.max_concurrency.value_or(1)};
  }
  return {.count = count,
          .max_concurrency = options.max_concurrency.value_or(count),
          .arrivals = PoissonArrivals(count, options.request_rate, options.workload.seed)};
}

void WarnOfDoubtfulCounts(const Summary& summary, int output_len) {
  const int64_t expected = int64_t{summary.completed} * output_len;
  if (summary.without_usage > 0) {
    LogWarning(summary.without_usage, " replies had no usage, so their token counts are estimates");
  } else if (summary.tokens.output_tokens < expected) {
    LogWarning("the server generated ", summary.tokens.output_tokens, " tokens instead of ",
               expected, ": it may not know ignore_eos, or its context may be too short");
  }
}

absl::StatusOr<LoadResult> MeasureServer(const Options& options) {
  std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const std::unique_ptr<Target> target, Connect(options));
  RETURN_IF_ERROR(WarmUp(*target, options));
  LogInfo("sending ", options.num_prompts, " requests to ", target->model());
  const std::clock_t cpu_before = std::clock();
  const std::vector<Record> records = RunLoad(*target, MeasuredSchedule(options));
  LoadResult result{
      .model = target->model(),
      .seed = options.workload.seed,
      .client_cpu_seconds = static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC,
      .summary = Summarize(records, options.workload.input_len)};
  WarnOfDoubtfulCounts(result.summary, options.output_len);
  return result;
}

absl::Status Run(const Options& options) {
  RETURN_IF_ERROR(AsUsageError(Validate(options)));
  Report report;
  if (options.machine) {
    ASSIGN_OR_RETURN(report.machine, MeasureMachineLimits(options.threads));
  }
  if (!options.url.empty()) {
    absl::StatusOr<LoadResult> load = MeasureServer(options);
    RETURN_IF_ERROR(WithContext(load.status(), options.url));
    report.load = *std::move(load);
  }
  std::cout << (options.json ? FormatJson(report) : FormatTable(report)) << std::flush;
  if (!report.load || report.load->summary.failed == 0) return absl::OkStatus();
  return absl::UnavailableError(
      Message(report.load->summary.failed, " of ", options.num_prompts, " requests failed"));
}

}  // namespace
}  // namespace bench

int RunBench(std::span<char* const> arguments) {
  bench::Options options;
  if (const auto code = ParseCommandLine(bench::BenchCommand(options), arguments)) return *code;
  // 31 bits, so that --seed can repeat it.
  options.workload.seed = options.seed ? *options.seed : std::random_device()() >> 1;
  return ExitCode(bench::Run(options));
}

}  // namespace sluice
