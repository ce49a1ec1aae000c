#include "engine/hub/preview.h"

#include <algorithm>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/checkpoint/gguf_header.h"
#include "engine/checkpoint/gguf_names.h"
#include "engine/hub/disk.h"
#include "engine/hub/local_model.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kFirstHeaderBytes = 256 << 10;
constexpr auto kRetries = Client::Retries::kBounded;

absl::Status CopyWhole(Client& client, const RemoteFile& file, const fs::path& folder) {
  if (file.size == 0 || file.size > kMaxHubConfigBytes) {
    return absl::DataLossError(Message(file.name, " has ", file.size,
                                       " bytes, but a configuration may have from 1 to ",
                                       kMaxHubConfigBytes));
  }
  ASSIGN_OR_RETURN(const std::string text, client.ReadRange(file, 0, file.size));
  return ReplaceFile(folder / file.name, text);
}

// Only parsing a header shows where it ends. Its other faults are left to the next reader.
absl::Status CopyHeader(Client& client, const RemoteFile& file, const fs::path& folder) {
  ASSIGN_OR_RETURN(OutputFile copy, OutputFile::Open(folder / file.name));
  const uint64_t end = std::min(file.size, kMaxGgufHeaderBytes);
  for (uint64_t done = 0; done < end;) {
    const uint64_t count = std::min(std::max(done, kFirstHeaderBytes), end - done);
    ASSIGN_OR_RETURN(const std::string bytes, client.ReadRange(file, done, count));
    RETURN_IF_ERROR(copy.Append(bytes));
    done += count;
    const absl::Status parsed = ReadGgufHeader(copy.path()).status();
    if (Message(parsed.message()).find("is cut short") == std::string::npos) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> PreviewGguf(Client& client, const Listing& listing, const std::string& tag,
                                     const fs::path& folder) {
  ASSIGN_OR_RETURN(std::vector<std::string> parts, ChooseGgufModel(listing.names, tag));
  const std::optional<GgufName> first = GgufName::Parse(parts.front());
  if (first && first->split == GgufName::Split::kByBytes) parts.resize(1);
  for (const std::string& name : parts) {
    ASSIGN_OR_RETURN(const std::optional<RemoteFile> part, client.Describe(listing.commit, name));
    if (!part) return absl::FailedPreconditionError("the repository lacks " + name);
    RETURN_IF_ERROR(CopyHeader(client, *part, folder));
  }
  return folder / parts.front();
}

absl::Status PreviewConfig(Client& client, const std::string& revision, const fs::path& folder) {
  ASSIGN_OR_RETURN(const RemoteFile config,
                   client.DescribeFirst(revision, "config.json", kRetries));
  RETURN_IF_ERROR(CopyWhole(client, config, folder));
  if (IsPlaceholderConfig(folder / config.name)) {
    return absl::FailedPreconditionError("its config.json does not give the model's sizes");
  }
  ASSIGN_OR_RETURN(const std::optional<RemoteFile> model_opt,
                   client.Describe(config.commit, "hf_quant_config.json"));
  return model_opt ? CopyWhole(client, *model_opt, folder) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<fs::path> FetchPreview(Client& client, const std::string& revision,
                                      const std::string& tag, const fs::path& folder) {
  if (!tag.empty()) {
    ASSIGN_OR_RETURN(const Listing listing, client.List(revision, kRetries));
    return PreviewGguf(client, listing, tag, folder);
  }
  absl::Status config = PreviewConfig(client, revision, folder);
  if (config.ok()) return folder;
  if (!absl::IsFailedPrecondition(config) && !absl::IsNotFound(config)) return config;
  const absl::StatusOr<Listing> listing = client.List(revision, kRetries);
  if (!listing.ok() || !HasGgufModel(listing->names)) return config;
  return PreviewGguf(client, *listing, tag, folder);
}

}  // namespace sluice::hub
