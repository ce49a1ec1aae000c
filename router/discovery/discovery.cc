#include "router/discovery/discovery.h"

#include <set>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "router/discovery/address.h"
#include "router/discovery/worker_file.h"
#include "router/pool/options.h"

namespace sluice {
namespace {

absl::StatusOr<std::vector<WorkerAddress>> ParseFlag(const std::string& flag,
                                                     const std::vector<std::string>& lists) {
  auto addresses = ParseWorkerAddresses(lists);
  if (!addresses.ok()) return WithContext(addresses.status(), flag);
  return addresses;
}

// Sorted, since servers rotate their answers.
absl::StatusOr<std::vector<std::string>> Lookup(const HostResolver& resolve,
                                                const WorkerAddress& name) {
  ASSIGN_OR_RETURN(const std::vector<std::string> hosts, resolve(name.host));
  if (hosts.empty()) return absl::UnavailableError(name.host + " has no address");
  std::set<std::string> addresses;
  for (const std::string& host : hosts) addresses.insert(WorkerAddress{host, name.port}.ToString());
  return std::vector(addresses.begin(), addresses.end());
}

}  // namespace

Flags DiscoveryFlags(DiscoveryOptions& options) {
  return {
      {"--workers", &options.workers, "The workers' gRPC addresses: host:port,host:port,..."},
      {"--workers-file", &options.workers_file,
       "YAML file that lists workers' addresses; read again when it changes"},
      {"--workers-dns", &options.workers_dns,
       "Names of which each address is a worker, such as a headless Service: name:port,..."},
      {"--dns-interval", &options.dns_interval, "Seconds between lookups of --workers-dns",
       Flag::Range{0.01, 86'400}},
  };
}

absl::StatusOr<std::unique_ptr<Discovery>> Discovery::Create(const DiscoveryOptions& options) {
  ASSIGN_OR_RETURN(const auto fixed, ParseFlag("--workers", options.workers));
  ASSIGN_OR_RETURN(const auto names, ParseFlag("--workers-dns", options.workers_dns));
  std::vector<Source> sources;
  sources.reserve(fixed.size() + 1 + names.size());
  for (const WorkerAddress& address : fixed) sources.push_back({.addresses = {address.ToString()}});

  if (!options.workers_file.empty()) {
    const auto read = [path = ExpandHome(options.workers_file)] { return ReadWorkerFile(path); };
    const absl::StatusOr<Addresses> first = read();
    if (!first.ok()) return WithContext(first.status(), "--workers-file");
    sources.push_back({"--workers-file", read, options.file_interval, true, *first});
  }

  for (const WorkerAddress& name : names) {
    sources.push_back({"--workers-dns " + name.ToString(),
                       [resolve = options.resolve, name] { return Lookup(resolve, name); },
                       ToMilliseconds(options.dns_interval)});
  }
  if (sources.empty()) {
    return UsageError(
        "--workers is required (host:port,host:port,...), or --workers-file or --workers-dns");
  }
  return std::unique_ptr<Discovery>(new Discovery(std::move(sources)));
}

Discovery::~Discovery() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Discovery::Start(Listener listener) {
  listener_ = std::move(listener);
  Publish();
  for (Source& source : sources_) {
    if (source.read) threads_.emplace_back([this, &source] { Follow(source); });
  }
}

void Discovery::Follow(Source& source) {
  absl::StatusOr<Addresses> previous = source.addresses;
  for (bool stopping = false; !stopping;) {
    const absl::StatusOr<Addresses> reading = source.read();
    const bool settled = std::exchange(previous, reading) == reading;
    std::unique_lock lock(mutex_);
    if (settled || !source.must_settle) Apply(reading, source);
    stopping = stop_requested_.wait_for(lock, source.interval, [this] { return stopping_; });
  }
}

void Discovery::Apply(const absl::StatusOr<Addresses>& reading, Source& source) {
  const bool same_status = std::exchange(source.status, reading.status()) == reading.status();
  if (same_status && (!reading.ok() || *reading == source.addresses)) return;
  if (reading.ok()) {
    source.addresses = *reading;
    LogInfo(source.flag, " lists ", reading->size(), " worker(s)");
  } else {
    LogWarning(source.flag, " keeps its last ", source.addresses.size(),
               " worker(s): ", reading.status().message());
  }
  Publish();
}

void Discovery::Publish() const {
  Addresses all;
  std::set<std::string> seen;
  int failing = 0;
  for (const Source& source : sources_) {
    failing += source.status.ok() ? 0 : 1;
    for (const std::string& address : source.addresses) {
      if (seen.insert(address).second) all.push_back(address);
    }
  }
  listener_(all, failing);
}

}  // namespace sluice
