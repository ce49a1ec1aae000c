// Barriers, shuffles, atomics and asynchronous copies.
#include "tests/cuda/emulator/builtins.h"

#include <utility>

#include "tests/cuda/emulator/accesses.h"
#include "tests/cuda/emulator/grid.h"

namespace sluice::emulator {
namespace {

constexpr size_t kCopyBytes = 16;

struct ShuffleOperands {
  uint64_t given;
  int from_lane;
  uint64_t received;
};

void PerformShuffle(Warp warp) {
  for (const Thread& lane : warp) {
    auto& own = *static_cast<ShuffleOperands*>(lane.operands);
    own.received = static_cast<ShuffleOperands*>(warp[own.from_lane].operands)->given;
  }
}

void PerformWarpBarrier(Warp warp) { running.shared.PassWarpBarrier(warp[0].id / kWarpSize); }

constexpr Collective kBarrier{"__syncthreads", nullptr};
constexpr Collective kWarpBarrier{"__syncwarp", PerformWarpBarrier};
constexpr Collective kShuffle{"a shuffle", PerformShuffle};

void RequireWholeWarp(unsigned mask) {
  if (mask != ~0U) Trap(cudaErrorNotSupported, "names part of a warp, which is not emulated");
}

void Land(const AsyncCopy& copy) {
  CheckShared(copy.to, kCopyBytes, Access::kWrite);
  if (copy.from != nullptr) {
    std::memcpy(copy.to, copy.from, kCopyBytes);
  } else {
    std::memset(copy.to, 0, kCopyBytes);
  }
}

}  // namespace

uint64_t Shuffle(unsigned mask, uint64_t bits, int from_lane, Site site) {
  RequireWholeWarp(mask);
  ShuffleOperands operands{.given = bits, .from_lane = from_lane & (kWarpSize - 1)};
  Meet(kShuffle, &operands, site);
  return operands.received;
}

int Lane() { return running.current->id % kWarpSize; }

void* SharedBytes() { return running.shared.data(); }

void WaitForCopyGroups(int pending) {
  std::vector<AsyncCopy>& copies = running.current->pending_copies;
  const int first_pending_group = running.current->committed_groups - pending;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < first_pending_group; ++copy) Land(*copy);
  copies.erase(copies.begin(), copy);
}

}  // namespace sluice::emulator

namespace emulator = sluice::emulator;

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names.
void __syncthreads(emulator::Site site) { Meet(emulator::kBarrier, nullptr, site); }

void __syncwarp(unsigned mask, emulator::Site site) {
  emulator::RequireWholeWarp(mask);
  Meet(emulator::kWarpBarrier, nullptr, site);
}
// NOLINTEND(bugprone-reserved-identifier)

unsigned atomicAdd(unsigned* address, unsigned value) {
  emulator::CheckAligned(address, sizeof value);
  CheckAccess(address, sizeof value, emulator::Access::kAtomic);
  return std::exchange(*address, *address + value);
}

namespace sluice::cuda {

// A copy may land at any time from its start to its wait, so it counts as a write at both, and the
// destination holds poison in between.
void CopyAsync(void* shared, const void* global, bool valid) {
  using emulator::Access, emulator::kCopyBytes;
  emulator::CheckAligned(shared, kCopyBytes);
  CheckShared(shared, kCopyBytes, Access::kWrite);
  if (valid) {
    emulator::CheckAligned(global, kCopyBytes);
    CheckGlobal(global, kCopyBytes, Access::kRead);
  }
  std::memset(shared, emulator::kPoison, kCopyBytes);
  emulator::Thread& self = *emulator::running.current;
  self.pending_copies.push_back({shared, valid ? global : nullptr, self.committed_groups});
}

void CommitCopies() { ++emulator::running.current->committed_groups; }

// It reads nothing, so it may come before the wait for the earlier kernel.
void Prefetch(const void* global, unsigned bytes) {
  emulator::CheckAligned(global, emulator::kCopyBytes);
  if (bytes % emulator::kCopyBytes != 0 || !emulator::running.global->Find(global, bytes)) {
    emulator::Trap(cudaErrorIllegalAddress, "prefetches what is not whole chunks of an allocation");
  }
}

void AwaitEarlierKernel() { emulator::running.current->awaited_earlier_kernel = true; }

}  // namespace sluice::cuda
