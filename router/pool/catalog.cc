#include "router/pool/catalog.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "router/excerpt.h"

namespace sluice {
namespace {

using Entries = std::vector<Catalog::Entry>;
using Models = std::vector<std::shared_ptr<const ServedModel>>;

Models UpUnder(const std::string& name, const Entries& entries) {
  Models models;
  for (const Catalog::Entry& entry : entries) {
    if (entry.up && entry.model->HasName(name)) models.push_back(entry.model);
  }
  return models;
}

std::shared_ptr<const ServedModel> Shortest(const Models& models) {
  return *std::ranges::min_element(models, {}, &ServedModel::max_model_len);
}

// Steps of the golden ratio cover the replicas evenly, also for a client that gets every nth draw.
std::shared_ptr<const ServedModel> DrawRevision(Models models, uint32_t draw) {
  const uint64_t fraction = uint32_t{draw * 0x9e3779b9};
  const auto drawn = models[(fraction * models.size()) >> 32];
  std::erase_if(models, [&](const auto& model) { return !drawn->CanStandInFor(*model); });
  return Shortest(models);
}

}  // namespace

void Catalog::Publish(std::vector<Entry> entries) {
  const std::lock_guard lock(mutex_);
  entries_ = std::move(entries);
  changed_.notify_all();
}

absl::StatusOr<std::shared_ptr<const ServedModel>> Catalog::Find(const std::string& name) const {
  const Entries entries = Snapshot();
  std::set<std::string> models;  // By first name.
  std::set<std::string> names;
  for (const Entry& entry : entries) {
    if (entry.model == nullptr) continue;
    models.insert(entry.model->names.front());
    names.insert(entry.model->names.begin(), entry.model->names.end());
  }
  if (models.empty()) return absl::UnavailableError("No worker is ready yet. Try again shortly.");
  if (name.empty() && models.size() > 1) {
    return InvalidArgument(
        "model is required, as this server has several: ", absl::StrJoin(names, ", "), ".");
  }
  const std::string& wanted = name.empty() ? *models.begin() : name;
  if (!names.contains(wanted)) {
    return absl::NotFoundError(
        Message("model \"", Excerpt(wanted),
                "\" does not exist. This server has: ", absl::StrJoin(names, ", "), "."));
  }
  if (Models up = UpUnder(wanted, entries); !up.empty())
    return DrawRevision(std::move(up), draws_++);
  return ExplainAbsence(wanted);
}

absl::Status Catalog::ExplainAbsence(const std::string& name) const {
  const bool cordoned = std::ranges::any_of(
      Snapshot(), [&](const Entry& entry) { return entry.cordoned && entry.model->HasName(name); });
  return absl::UnavailableError(
      cordoned ? Message("Every worker for ", name, " that is up is cordoned. Try again later.")
               : Message("No worker for ", name, " is up. Try again shortly."));
}

absl::Status Catalog::CheckEnforcesGrammars(const ServedModel& model) const {
  const auto enforces = [&](const Entry& entry) {
    return entry.model && entry.model->enforces_grammars && entry.model->CanStandInFor(model);
  };
  if (model.enforces_grammars || std::ranges::any_of(Snapshot(), enforces)) return absl::OkStatus();
  return absl::UnavailableError(
      Message("The workers for ", model.names.front(),
              " are of a release without structured output. Upgrade them."));
}

std::vector<Catalog::Listing> Catalog::List() const {
  const Entries entries = Snapshot();
  std::vector<Listing> listings;
  for (const Entry& entry : entries) {
    if (!entry.up) continue;
    for (const std::string& name : entry.model->names) {
      if (std::ranges::count(listings, name, &Listing::name) > 0) continue;
      listings.push_back({name, Shortest(UpUnder(name, entries))->max_model_len});
    }
  }
  return listings;
}

absl::Status Catalog::WaitUntilAllUp(std::chrono::milliseconds timeout) const {
  absl::Status text_status;
  std::unique_lock lock(mutex_);
  const bool settled = changed_.wait_for(lock, timeout, [&] {
    for (const Entry& entry : entries_) text_status.Update(entry.text_status);
    return !text_status.ok() || (!entries_.empty() && std::ranges::all_of(entries_, &Entry::up));
  });
  return settled ? text_status : absl::DeadlineExceededError("not every worker is ready");
}

std::vector<Catalog::Entry> Catalog::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

}  // namespace sluice
