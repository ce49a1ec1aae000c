#include "router/pool/worker_pool.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "engine/base/log.h"

namespace sluice {
namespace {

// Describes the first two workers that serve one name differently. Empty if all agree.
std::string FindMismatch(const std::map<int, std::shared_ptr<Replica>>& replicas) {
  std::map<std::string, const Replica*> first_of_name;
  for (const auto& [number, replica] : replicas) {
    if (!replica->available()) continue;
    const ServedModel& model = *replica->model();
    const Replica& first = *first_of_name.emplace(model.names.front(), replica.get()).first->second;
    if (model.CanStandInFor(*first.model()) && first.model()->CanStandInFor(model)) continue;
    return Message("the workers at ", first.address(), " and ", replica->address(), " serve ",
                   model.names.front(),
                   " with different weights, text files or contexts. Each request stays with one"
                   " revision, and goes by the shortest context of that revision's replicas.");
  }
  return "";
}

bool CanTake(const Replica& replica, const ServedModel& model) {
  return replica.available() && replica.model()->CanStandInFor(model);
}

// Less is better.
auto Objections(const std::shared_ptr<Replica>& replica, const ReplicaWishes& wishes) {
  const bool other_numerics = !wishes.numerics_fingerprint.empty() &&
                              wishes.numerics_fingerprint != replica->model()->numerics_fingerprint;
  return std::tuple(std::ranges::count(wishes.avoided, replica) > 0, replica->ejected(),
                    other_numerics, replica->in_doubt() || replica->lagging(),
                    replica.get() != wishes.favourite);
}

}  // namespace

WorkerPool::WorkerPool(EventLoop& loop, EventLoop& text_threads, PoolOptions options,
                       WorkerClient::Factory connect, std::string template_override,
                       std::function<void(bool)> on_readiness)
    : loop_(loop),
      text_threads_(text_threads),
      options_(std::move(options)),
      policy_(RoutingPolicyNamed(options_.routing_policy)),
      connect_(std::move(connect)),
      on_readiness_(std::move(on_readiness)),
      text_cache_(std::move(template_override)) {}

void WorkerPool::SetWorkers(const std::vector<std::string>& addresses) {
  std::set<std::string> fresh(addresses.begin(), addresses.end());
  for (const auto& [number, replica] : replicas_) {
    replica->standing().listed = fresh.erase(replica->address()) > 0;
  }
  DropThoseThatLeft();
  int lowest_free = 0;
  for (int position = 0; position < std::ssize(addresses); ++position) {
    if (fresh.erase(addresses[position]) == 0) continue;
    while (replicas_.contains(lowest_free)) ++lowest_free;
    Add(addresses[position], replicas_.contains(position) ? lowest_free : position);
  }
  OnChange();
}

void WorkerPool::Add(const std::string& address, int number) {
  const Replica::Environment environment = {loop_,    text_threads_, text_cache_,
                                            options_, connect_,      [this] { OnChange(); }};
  replicas_[number] = std::make_shared<Replica>(address, number, environment);
  replicas_[number]->StartProbing();
}

void WorkerPool::Shutdown() {
  for (const auto& [number, replica] : std::exchange(replicas_, {})) replica->Close();
  OnChange();
}

std::vector<std::shared_ptr<Replica>> WorkerPool::Shortlist(const ServedModel& model,
                                                            const SequenceSpec& spec,
                                                            const ReplicaWishes& wishes) const {
  std::vector<std::shared_ptr<Replica>> shortlist;
  std::optional<decltype(Objections({}, {}))> fewest;
  for (const auto& [number, replica] : replicas_) {
    if (!CanTake(*replica, model) || std::ranges::count(wishes.excluded, replica) > 0) continue;
    if (spec.grammar != nullptr && !replica->model()->enforces_grammars) continue;
    const auto objections = Objections(replica, wishes);
    if (!fewest || objections < *fewest) {
      fewest = objections;
      shortlist.clear();
    }
    if (objections == *fewest) shortlist.push_back(replica);
  }
  return shortlist;
}

std::unique_ptr<Assignment> WorkerPool::Assign(const ServedModel& model, const SequenceSpec& spec,
                                               const ReplicaWishes& wishes,
                                               AssignmentListener& listener) {
  const std::vector<std::shared_ptr<Replica>> shortlist = Shortlist(model, spec, wishes);
  if (shortlist.empty()) return nullptr;
  const auto hashes = HashPrefixes(spec.cache_salt, spec.prompt_ids, spec.output_ids);
  std::vector<RoutingCandidate> candidates;
  candidates.reserve(shortlist.size());
  for (const auto& replica : shortlist) candidates.push_back(replica->AsCandidate(spec, hashes));
  return std::make_unique<Assignment>(shortlist[ChooseReplica(policy_, candidates)], spec, hashes,
                                      wishes.confirm, listener);
}

int WorkerPool::CountSound(const ServedModel& model) const {
  return static_cast<int>(std::ranges::count_if(replicas_, [&](const auto& entry) {
    return CanTake(*entry.second, model) && !entry.second->in_doubt();
  }));
}

bool WorkerPool::HasOtherRevision(const std::string& name, const ServedModel& model) const {
  return std::ranges::any_of(replicas_, [&](const auto& entry) {
    const Replica& replica = *entry.second;
    return replica.available() && replica.model()->HasName(name) &&
           !replica.model()->CanStandInFor(model);
  });
}

std::shared_ptr<void> WorkerPool::Watch(std::function<void()> on_change) {
  const uint64_t key = watchers_added_++;
  watchers_.emplace(key, std::move(on_change));
  return {this, [key](WorkerPool* pool) { pool->watchers_.erase(key); }};
}

void WorkerPool::CollectMetrics(std::function<void(const std::vector<std::string>&)> done) const {
  struct Collection {
    ~Collection() { done(texts); }  // When the last reply lets go of it.

    std::function<void(const std::vector<std::string>&)> done;
    std::vector<std::string> texts;
  };
  const auto collection = std::make_shared<Collection>();
  collection->done = std::move(done);
  for (const auto& [number, replica] : replicas_) {
    if (!replica->up()) continue;
    collection->texts.resize(number + 1);
    replica->client().Metrics([collection, i = number](absl::StatusOr<std::string> text) {
      if (text.ok()) collection->texts[i] = *std::move(text);
    });
  }
}

std::vector<ReplicaView> WorkerPool::View() const {
  std::vector<ReplicaView> views;
  views.reserve(replicas_.size());
  for (const auto& [number, replica] : replicas_) views.push_back(replica->View());
  return views;
}

absl::StatusOr<ReplicaView> WorkerPool::Cordon(const std::string& worker, bool cordoned) {
  const auto found = std::ranges::find_if(replicas_, [&](const auto& entry) {
    return worker == entry.second->address() || worker == std::to_string(entry.first);
  });
  if (found == replicas_.end()) {
    return absl::NotFoundError("worker is neither the address nor the number of a known worker.");
  }
  const std::shared_ptr<Replica> replica = found->second;
  if (std::exchange(replica->standing().cordoned, cordoned) != cordoned) {
    LogInfo("the worker at ", replica->address(), cordoned ? " is cordoned" : " is uncordoned");
    if (!cordoned && cordoned_instances_.erase(replica->instance_id()) > 0) {
      for (const auto& [number, other] : replicas_) {
        if (other->instance_id() == replica->instance_id()) other->standing().cordoned = false;
      }
    }
    OnChange();
  }
  return replica->View();
}

bool WorkerPool::ready() const {
  return std::ranges::any_of(replicas_,
                             [](const auto& entry) { return entry.second->available(); });
}

void WorkerPool::OnChange() {
  SpreadCordons();
  DropThoseThatLeft();
  MarkTwins();
  Publish();
  // Later, since a watcher may end any sequence, and this call may have come from one.
  if (!watchers_.empty()) loop_.Post([this] { NotifyWatchers(); });
}

void WorkerPool::DropThoseThatLeft() {
  std::erase_if(replicas_, [](const auto& entry) {
    if (!entry.second->has_left()) return false;
    entry.second->Close();
    return true;
  });
}

// From addresses to the processes that answer there, and on to those processes' other addresses.
void WorkerPool::SpreadCordons() {
  for (const auto& [number, replica] : replicas_) {
    if (replica->standing().cordoned && !replica->instance_id().empty()) {
      cordoned_instances_.insert(replica->instance_id());
    }
  }
  for (const auto& [number, replica] : replicas_) {
    replica->standing().cordoned |= cordoned_instances_.contains(replica->instance_id());
  }
}

// DNS gives a worker with both IPv4 and IPv6 twice.
void WorkerPool::MarkTwins() {
  std::map<std::string, std::string> first_address;  // By instance.
  for (const auto& [number, replica] : replicas_) {
    Replica::Standing& standing = replica->standing();
    standing.twin_of.clear();
    if (!replica->up() || !standing.listed) continue;
    const auto [first, is_first] =
        first_address.emplace(replica->instance_id(), replica->address());
    if (!is_first) standing.twin_of = first->second;
  }
}

void WorkerPool::Publish() {
  const std::string reported = std::exchange(mismatch_, FindMismatch(replicas_));
  if (!mismatch_.empty() && reported.empty()) LogWarning(mismatch_);
  std::vector<Catalog::Entry> entries;
  for (const auto& [number, replica] : replicas_) {
    if (!replica->standing().twin_of.empty()) continue;
    entries.push_back({replica->model(), replica->available(), replica->text_status(),
                       replica->State() == ReplicaState::kCordoned});
  }
  catalog_.Publish(std::move(entries));
  on_readiness_(ready());
}

void WorkerPool::NotifyWatchers() {
  for (const auto& [key, on_change] : std::map(watchers_)) {
    if (watchers_.contains(key)) on_change();
  }
}

}  // namespace sluice
