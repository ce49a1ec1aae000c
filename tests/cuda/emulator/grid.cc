#include "tests/cuda/emulator/grid.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <utility>

#include "tests/cuda/emulator/accesses.h"
#include "tests/cuda/emulator/builtins.h"
#include "tests/cuda/emulator/settings.h"

namespace sluice::emulator {

Grid running;

namespace {

Thread threads[kMaxThreads];
Fiber scheduler;

struct Trapped {
  const Thread* thread;
  cudaError_t error;
  std::function<std::string()> describe;
};
Trapped trapped;

class Schedule {
 public:
  // Numbers the elements from 0, in the order in which they are to run.
  void Arrange(std::span<int> order) {
    std::iota(order.begin(), order.end(), 0);
    if (seed_ == 1) std::ranges::reverse(order);
    if (seed_ > 1) std::ranges::shuffle(order, random_);
  }

 private:
  unsigned seed_ = ScheduleSeed();
  std::minstd_rand random_{seed_ * 0x9e3779b9U};
};

unsigned Volume(dim3 shape) { return shape.x * shape.y * shape.z; }

uint3 IndexIn(dim3 shape, unsigned id) {
  return {id % shape.x, id / shape.x % shape.y, id / shape.x / shape.y};
}

std::string LastStop(const Thread& thread) {
  if (thread.collective == nullptr) return "its start";
  const std::string file = thread.site.file_name();
  return std::string(thread.collective->name) + " in " + file.substr(file.rfind('/') + 1) + ":" +
         std::to_string(thread.site.line());
}

std::string RunningBlock() {
  char* type = abi::__cxa_demangle(running.launch->kernel.argument_type, nullptr, nullptr, nullptr);
  std::string text = "the kernel of " + std::string(type) + ", block (" +
                     std::to_string(blockIdx.x) + ", " + std::to_string(blockIdx.y) + ", " +
                     std::to_string(blockIdx.z) + ")";
  std::free(type);
  return text;
}

bool AtSameStop(const Thread& a, const Thread& b) {
  return a.collective == b.collective && a.site.line() == b.site.line();
}

Fault Divergence(const Thread& waiting, const Thread& other) {
  return {cudaErrorLaunchFailure, "thread " + std::to_string(waiting.id) + " waits at " +
                                      LastStop(waiting) + ", but thread " +
                                      std::to_string(other.id) +
                                      (other.exited ? " has left" : " at " + LastStop(other))};
}

Fault FaultOf(const Trapped& trap) {
  return {trap.error, "thread " + std::to_string(trap.thread->id) + ", after " +
                          LastStop(*trap.thread) + ", " + trap.describe()};
}

// Suspends the caller as `from`, in favour of `thread` or else the scheduler.
void Resume(Thread* thread, Fiber& from) {
  running.current = thread;
  if (thread != nullptr) threadIdx = thread->index;
  from.SwitchTo(thread != nullptr ? thread->fiber : scheduler);
}

void ThreadMain() {
  const KernelLaunch& launch = *running.launch;
  launch.kernel.call(launch.kernel.function, launch.argument.data());
  Thread& self = *running.current;
  if (!self.pending_copies.empty()) Trap(cudaErrorLaunchFailure, "leaves with a copy in flight");
  // One block that waits is enough to keep the kernel from ending before the earlier one.
  const bool first_block = blockIdx.x + blockIdx.y + blockIdx.z == 0;
  if (launch.overlaps && first_block && !self.awaited_earlier_kernel) {
    Trap(cudaErrorLaunchFailure, "leaves without having awaited the earlier kernel");
  }
  self.exited = true;
  Resume(self.next, self.fiber);
}

void Start(int id) {
  Thread& thread = threads[id];
  thread.id = id;
  thread.index = IndexIn(blockDim, id);
  thread.exited = id >= static_cast<int>(Volume(blockDim));
  thread.awaited_earlier_kernel = false;
  thread.collective = nullptr;
  thread.pending_copies.clear();
  thread.committed_groups = 0;
  thread.fiber.Restart(running.stacks[id], ThreadMain);
}

// Links the lanes that have not left, and returns the first.
Thread* LineUp(Warp warp, Schedule& schedule) {
  int order[kWarpSize];
  schedule.Arrange(order);
  Thread* first = nullptr;
  for (int i = kWarpSize - 1; i >= 0; --i) {
    Thread& lane = warp[order[i]];
    if (!lane.exited) lane.next = std::exchange(first, &lane);
  }
  return first;
}

// Runs until each lane has left or waits at the block's barrier.
MaybeFault RunWarp(Warp warp, Schedule& schedule) {
  Thread* const first = LineUp(warp, schedule);
  while (first != nullptr) {
    Resume(first, scheduler);
    if (trapped.thread != nullptr) return FaultOf(std::exchange(trapped, {}));
    const auto waiting = std::ranges::find_if(
        warp, [](const Thread& lane) { return !lane.exited && lane.collective->perform; });
    if (waiting == warp.end()) break;
    for (const Thread& lane : warp) {
      if (lane.exited || !AtSameStop(lane, *waiting)) return Divergence(*waiting, lane);
    }
    waiting->collective->perform(warp);
  }
  return std::nullopt;
}

MaybeFault RunBlock(Schedule& schedule) {
  std::vector<int> warps((Volume(blockDim) + kWarpSize - 1) / kWarpSize);
  const std::span block(threads, warps.size() * kWarpSize);
  for (size_t id = 0; id < block.size(); ++id) Start(id);
  running.shared.Reset(running.launch->shared_bytes);
  while (true) {
    schedule.Arrange(warps);
    for (const int warp : warps) {
      const Warp lanes(&block[warp * kWarpSize], kWarpSize);
      if (MaybeFault fault = RunWarp(lanes, schedule)) return fault;
    }
    // As on a GPU, threads that have left do not hold up a barrier.
    const auto waiting = std::ranges::find(block, false, &Thread::exited);
    if (waiting == block.end()) return std::nullopt;
    for (const Thread& thread : block) {
      if (!thread.exited && !AtSameStop(thread, *waiting)) return Divergence(*waiting, thread);
    }
    running.shared.PassBarrier();
  }
}

}  // namespace

MaybeFault RunGrid(const KernelLaunch& launch, GlobalMemory& memory) {
  running.launch = &launch;
  running.global = &memory;
  gridDim = launch.grid;
  blockDim = launch.block;
  ForgetCheckedRanges();
  Schedule schedule;
  std::vector<int> blocks(Volume(gridDim));
  schedule.Arrange(blocks);
  for (const int block : blocks) {
    blockIdx = IndexIn(gridDim, block);
    if (const MaybeFault fault = RunBlock(schedule)) {
      return Fault{fault->error, RunningBlock() + ": " + fault->description};
    }
  }
  return std::nullopt;
}

void Meet(const Collective& collective, void* operands, std::source_location site) {
  Thread& self = *running.current;
  self.collective = &collective;
  self.operands = operands;
  self.site = site;
  Resume(self.next, self.fiber);
}

void Trap(cudaError_t error, std::function<std::string()> describe) {
  Thread& self = *running.current;
  trapped = {&self, error, std::move(describe)};
  Resume(nullptr, self.fiber);
  std::abort();
}

void Trap(cudaError_t error, const char* description) {
  Trap(error, [description] { return description; });
}

}  // namespace sluice::emulator
