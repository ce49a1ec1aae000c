#include "tools/local_cluster.h"

#include <chrono>
#include <csignal>
#include <future>

#include "engine/base/log.h"
#include "engine/base/signals.h"
#include "engine/device.h"

namespace sluice {
namespace {

constexpr std::chrono::seconds kDescribeTimeout(60);
constexpr char kUsualGgufTag[] = ":Q4_K_M";  // What llama.cpp's -hf takes of several.

// The GPU's driver starts threads, which must not be the ones to get a signal to stop.
absl::StatusOr<std::vector<int>> SettleDeviceWithoutSignals(EngineOptions& options) {
  const auto settle = [&] {
    BlockSignals({SIGINT, SIGTERM});
    return SettleDevice(options);
  };
  return std::async(std::launch::async, settle).get();
}

absl::StatusOr<std::filesystem::path> Fetch(const ClusterOptions& options) {
  auto fetch = [replica = options.replica](const std::string& model) mutable {
    replica.model = model;
    return FetchModel(replica);
  };
  const std::string& model = options.model();
  const size_t tag = model.find(':');
  if (!options.hf_file.empty() && !model.empty()) {
    return fetch(model.substr(0, tag) + ":" + options.hf_file);
  }
  if (!options.hf_repo.empty() && model == options.hf_repo && tag == model.npos) {
    absl::StatusOr<std::filesystem::path> usual = fetch(model + kUsualGgufTag);
    if (!absl::IsInvalidArgument(usual.status())) return usual;
  }
  return fetch(model);
}

// Downloads once for all workers, which get the path under the name that the user gave.
absl::StatusOr<ReplicaOptions> FetchForWorkers(const ClusterOptions& options) {
  ReplicaOptions replica = options.replica;
  if (!replica.model.empty() && replica.model != options.model()) {
    LogWarning("Serving ", options.model(), " and not --model ", replica.model);
  }
  if (replica.served_model_names.empty()) replica.served_model_names = {options.model()};
  ASSIGN_OR_RETURN(replica.model, Fetch(options));
  replica.revision.clear();
  RETURN_IF_ERROR(FetchDraftModel(replica.engine));
  RETURN_IF_ERROR(SettleContext(replica.model, replica));
  return replica;
}

std::vector<std::string> WorkerArguments(ReplicaOptions replica, EngineOptions placement,
                                         double drain_timeout) {
  std::vector<std::string> arguments =
      ToArguments(Concatenate({ReplicaFlags(replica), PlacementFlags(placement)}));
  arguments.insert(arguments.end(),
                   {Message("--drain-timeout=", drain_timeout), "--log-level=" + ParsedLogLevel(),
                    "--log-format=" + ParsedLogFormat()});
  return arguments;
}

}  // namespace

const std::string& ClusterOptions::model() const {
  if (!operand.empty()) return operand;
  return hf_repo.empty() ? replica.model : hf_repo;
}

Flags ClusterFlags(ClusterOptions& options) {
  const Flags own = {
      {"MODEL", &options.operand, kModelHelp},
      {"--hf-repo", &options.hf_repo, "As MODEL, but of several GGUF models it takes the Q4_K_M"},
      {"--hf-file", &options.hf_file, "The GGUF file to take from the repository"},
      {"--replicas", &options.replicas, "The number of worker processes", Flag::Range{1, 1024}}};
  return Concatenate({own, ReplicaFlags(options.replica), SupervisorFlags(options.supervisor)});
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(ClusterOptions options) {
  ASSIGN_OR_RETURN(const std::vector<int> gpus, SettleDeviceWithoutSignals(options.replica.engine));
  ASSIGN_OR_RETURN(const ReplicaOptions replica, FetchForWorkers(options));
  BlockSignals({SIGINT, SIGTERM});

  std::unique_ptr<LocalCluster> cluster(new LocalCluster(options.supervisor));
  ASSIGN_OR_RETURN(cluster->router_, Router::Start(options.router));
  for (int i = 0; i < options.replicas; ++i) {
    const EngineOptions placement = PlaceReplica(replica.engine, gpus, i, options.replicas);
    RETURN_IF_ERROR(cluster->supervisor_.Add(
        WorkerArguments(replica, placement, options.router.drain_timeout)));
  }
  return cluster;
}

absl::StatusOr<bool> LocalCluster::WaitUntilReady(absl::FunctionRef<bool()> interrupted) {
  while (!supervisor_.loaded()) {
    if (interrupted()) return false;
    RETURN_IF_ERROR(Tend());
  }
  router_->SetWorkers(supervisor_.addresses());
  const auto deadline = std::chrono::steady_clock::now() + kDescribeTimeout;
  for (;;) {
    absl::Status status = router_->WaitUntilReady(std::chrono::milliseconds(100));
    if (status.ok()) return true;
    if (!absl::IsDeadlineExceeded(status) || std::chrono::steady_clock::now() > deadline) {
      return status;
    }
    if (interrupted()) return false;
    RETURN_IF_ERROR(Tend());
  }
}

}  // namespace sluice
