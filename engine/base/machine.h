// What this process may use of the machine, counting the limits of its container.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace sluice {

// The CPU quota of this process's cgroup (v1 or v2) and its ancestors, in whole cores, rounded
// down and at least 1. `root` stands for "/".
std::optional<int> CgroupCpuQuota(const std::filesystem::path& root = "/");

// The smaller of the physical cores in the affinity mask and the cgroup quota. Hardware threads
// of one core count once, since they share its multipliers.
int UsableCores(const std::filesystem::path& root = "/");

// The smaller of MemAvailable and the room under the cgroup's limit, in bytes.
uint64_t AvailableMemory(const std::filesystem::path& root = "/");

// The bytes of private memory that this process has mapped, whether it has touched them or not.
uint64_t MappedMemory();

}  // namespace sluice
