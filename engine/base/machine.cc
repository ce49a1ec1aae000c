#include "engine/base/machine.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "engine/base/affinity.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// The folders whose limits bind this process: its cgroup and each ancestor, in both versions.
std::vector<fs::path> CgroupFolders(const fs::path& root, const std::string& v1_controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path folder = root / "sys/fs/cgroup";
    if (!fields[1].empty()) {
      const std::set<std::string> controllers = absl::StrSplit(fields[1], ',');
      if (!controllers.contains(v1_controller)) continue;
      folder /= v1_controller;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

// The number at `index` among a file's words. Empty for "max", -1 or a missing file.
std::optional<int64_t> ReadLimit(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  if (!file || value <= 0) return std::nullopt;
  return value;
}

// The number after `key` in a file of "key number" lines.
std::optional<int64_t> ReadField(const fs::path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t value = 0; word == key && file >> value) return value;
  }
  return std::nullopt;
}

int PhysicalCoresInAffinity() {
  std::set<std::string> cores;
  for (const int cpu : AllowedCpus()) {
    std::string siblings = std::to_string(cpu);
    std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
        siblings;
    cores.insert(siblings);
  }
  return std::max<int>(cores.size(), 1);
}

}  // namespace

std::optional<int> CgroupCpuQuota(const fs::path& root) {
  std::optional<int> smallest;
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    std::optional<int64_t> quota = ReadLimit(folder / "cpu.max");
    std::optional<int64_t> period = ReadLimit(folder / "cpu.max", 1);
    if (!quota) {
      quota = ReadLimit(folder / "cpu.cfs_quota_us");
      period = ReadLimit(folder / "cpu.cfs_period_us");
    }
    if (!quota || !period) continue;
    const int cores = std::max(1, static_cast<int>(*quota / *period));
    smallest = std::min(cores, smallest.value_or(cores));
  }
  return smallest;
}

int UsableCores(const fs::path& root) {
  const int cores = PhysicalCoresInAffinity();
  return std::min(cores, CgroupCpuQuota(root).value_or(cores));
}

uint64_t AvailableMemory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = ReadField(root / "proc/meminfo", "MemAvailable:");
  int64_t available = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    std::optional<int64_t> limit = ReadLimit(folder / "memory.max");
    // Only anonymous memory counts as used: the page cache gives way.
    std::optional<int64_t> used = ReadField(folder / "memory.stat", "anon");
    if (!limit) {
      limit = ReadLimit(folder / "memory.limit_in_bytes");
      used = ReadField(folder / "memory.stat", "total_rss");
    }
    if (limit) available = std::min(available, *limit - used.value_or(0));
  }
  return std::max<int64_t>(available, 0);
}

uint64_t MappedMemory() { return ReadField("/proc/self/status", "VmData:").value_or(0) * 1024; }

}  // namespace sluice
