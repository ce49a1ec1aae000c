// sluice-router: serves the HTTP and gRPC interfaces over workers that run elsewhere.

#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/base/flags.h"
#include "engine/base/log.h"
#include "engine/base/signals.h"
#include "proto/transport.h"
#include "router/router.h"

namespace sluice {
namespace {

bool IsHostAndPort(absl::string_view address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  return colon != address.npos && colon > 0 && address.find_first_of("/ ") == address.npos &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port <= 65535;
}

absl::StatusOr<std::vector<std::string>> ParseWorkers(const std::vector<std::string>& lists) {
  std::vector<std::string> addresses;
  for (const std::string& list : lists) {
    for (absl::string_view address : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
      address = absl::StripAsciiWhitespace(address);
      absl::ConsumePrefix(&address, "grpc://");  // As a worker prints it.
      if (!IsHostAndPort(address)) {
        return InvalidArgument("--workers: \"", address, "\" is not a worker's gRPC host:port");
      }
      addresses.emplace_back(address);
    }
  }
  if (addresses.empty()) return InvalidArgument("--workers is required: host:port,host:port,...");
  return addresses;
}

absl::Status Run(const RouterOptions& options, const std::vector<std::string>& worker_lists) {
  ASSIGN_OR_RETURN(std::vector<std::string> workers, ParseWorkers(worker_lists));
  BlockSignals({SIGINT, SIGTERM});
  ASSIGN_OR_RETURN(const std::unique_ptr<Router> router, Router::Start(options));
  router->SetWorkers(std::move(workers));
  std::cout << "Router is listening: http://" << JoinHostPort(options.host, router->http_port())
            << " grpc://" << JoinHostPort(options.host, router->grpc_port()) << '\n'
            << std::flush;
  WaitForSignal({SIGINT, SIGTERM});
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  sluice::RouterOptions options;
  std::vector<std::string> workers;
  sluice::Command command = {"sluice-router",
                             "Serves the OpenAI-style HTTP and the gRPC interface over workers.",
                             sluice::RouterFlags(options)};
  command.flags.push_back(
      {"--workers", &workers, "The workers' gRPC addresses: host:port,host:port,..."});
  if (const auto exit_code = sluice::ParseCommandLine(command, {argv + 1, argv + argc})) {
    return *exit_code;
  }
  return sluice::ExitCode(sluice::Run(options, workers));
}
