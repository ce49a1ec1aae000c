#include "tools/bench/options.h"

#include <limits>

#include "engine/base/status.h"
#include "tools/bench/openai.h"
#include "tools/client/http_client.h"

namespace sluice::bench {
namespace {

constexpr Flag::Range kFromOne = {1, 10'000'000};
constexpr Flag::Range kFromZero = {0, kFromOne.max};
// Keeps the last arrival within the range of the clock.
constexpr double kLowestRate = 0.01;

}  // namespace

Command BenchCommand(Options& options) {
  Workload& workload = options.workload;
  Command command = {
      .name = "sluice bench",
      .description = "Measures a running server under load, or this machine's limits.",
      .flags = {
          {"--url", &options.url,
           "The server: http://HOST:PORT for any OpenAI-style one, or grpc://HOST:PORT; "
           "https:// and grpcs:// use TLS"},
          {.name = "--endpoint",
           .target = &options.endpoint,
           .help = "Send random token ids as completions, or random words as chats",
           .choices = {"completions", "chat"}},
          {"--model", &options.model, "The model to ask for; by default the first listed"},
          {.name = "--api-key",
           .target = &options.api_key,
           .help = "Sent as a bearer token",
           .environment = "SLUICE_API_KEY"},
          {"--timeout", &options.timeout, "Seconds that one request may take", {{0.001, 1e6}}},
          {"--num-prompts", &options.num_prompts, "Requests to measure", kFromOne},
          {"--num-warmups", &options.num_warmups, "Unmeasured requests sent first", kFromZero},
          {"--max-concurrency", &options.max_concurrency,
           "Requests in flight at most; by default 1, or no limit with --request-rate", kFromOne},
          {"--request-rate", &options.request_rate,
           "Poisson arrivals a second; 0 sends a request whenever a slot is free", kFromZero},
          {"--input-len", &workload.input_len, "Tokens in a prompt; words for chat", kFromOne},
          {"--prefix-len", &workload.prefix_len, "How many of those all prompts share", kFromZero},
          {"--vocab-size", &workload.vocab_size, "Token ids stay below this", kFromOne},
          {"--seed",
           &options.seed,
           "Repeats a run's prompts and arrivals; by default each run has new ones",
           {{0, std::numeric_limits<int>::max()}}},
          {"--output-len", &options.output_len, "Tokens to generate for each prompt", kFromOne},
          {"--temperature", &options.temperature, "0 takes the likeliest token", {{0, 100}}},
          {"--top-k", &options.top_k, "0 leaves it to the server", kFromZero},
          {"--extra-body", &options.extra_body,
           "A JSON object of further request fields; a null removes a field"},
          {"--machine", &options.machine, "Measure this machine's read bandwidth and FMA peak"},
          {"--threads", &options.threads, "For --machine; 0 takes every usable core", {{0, 1024}}},
          {"--json", &options.json, "Print one JSON object instead of a table"},
      }};
  for (Flag& flag : ClientTlsFlags(kTlsPrefix, options.tls))
    command.flags.push_back(std::move(flag));
  return command;
}

bool UsesTls(const std::string& url) {
  return url.starts_with("https://") || url.starts_with("grpcs://");
}

absl::Status Validate(const Options& options) {
  const std::string& url = options.url;
  if (url.empty() && !options.machine) {
    return InvalidArgument("give a server, as in --url http://127.0.0.1:8000, or --machine");
  }
  if (!url.empty() && !url.starts_with("http://") && !url.starts_with("grpc://") && !UsesTls(url)) {
    return InvalidArgument("--url \"", url,
                           "\" must start with http://, https:// or grpc:// (grpcs:// for TLS)");
  }
  const TlsOptions& tls = options.tls;
  if (!UsesTls(url) && !(tls.ca_certs + tls.certfile + tls.name).empty()) {
    return InvalidArgument("the --ssl flags need a --url that starts with https:// or grpcs://");
  }
  if (!tls.name.empty() && url.starts_with("https://")) {
    return InvalidArgument("--ssl-name is for grpcs://. With https://, put the name in --url.");
  }
  if (options.workload.prefix_len > options.workload.input_len) {
    return InvalidArgument("--prefix-len ", options.workload.prefix_len, " is part of --input-len ",
                           options.workload.input_len, " and cannot be larger");
  }
  if (options.request_rate > 0 && options.request_rate < kLowestRate) {
    return InvalidArgument("--request-rate ", options.request_rate, " must be 0 or at least ",
                           kLowestRate);
  }
  RETURN_IF_ERROR(GenerationFields(1, 0, 0, options.extra_body).status());
  return CheckApiKey(options.api_key);
}

}  // namespace sluice::bench
