// The environment variables that huggingface_hub reads, with the same meanings.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace sluice::hub {

struct Settings {
  std::string endpoint;  // Without a trailing slash.
  std::string token;     // Empty if there is none. Safe to put in a header.
  std::string ca_file;
  std::string ca_folder;
  std::chrono::duration<double> metadata_timeout{};
  std::chrono::duration<double> download_timeout{};
  bool show_progress = true;
  bool make_links = true;
};

// Errors name the variable, and never repeat a token.
absl::StatusOr<Settings> ReadSettings();

absl::StatusOr<std::filesystem::path> CacheRoot();

// The name of the variable that forbids network access, or null if none does.
const char* OfflineVariable();

}  // namespace sluice::hub
