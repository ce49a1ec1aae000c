#include "kernels/cpu/limits.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "engine/base/files.h"
#include "engine/base/machine.h"
#include "engine/base/status.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_memory.h"

namespace sluice {
namespace {

constexpr int kTrials = 5;
constexpr size_t kPieceBytes = 8 << 20;
constexpr int kPieces = 256;
constexpr size_t kReadBytes = kPieces * kPieceBytes;
constexpr int kSpinsPerThread = 32;
constexpr int64_t kSpinRounds = 1 << 20;

// Does one task and returns how much that was.
using Work = absl::FunctionRef<double(int task)>;

double Rate(cpu::ThreadPool& pool, int tasks, Work work) {
  std::atomic<double> amount = 0;
  const auto start = std::chrono::steady_clock::now();
  pool.Run(tasks, [&](int task, int) { amount += work(task); });
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return amount / time.count();
}

double BestRate(cpu::ThreadPool& pool, int tasks, Work work) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) best = std::max(best, Rate(pool, tasks, work));
  return best;
}

double ReadBandwidth(const cpu::KernelTable& kernels, cpu::ThreadPool& pool, std::byte* memory) {
  const auto read = [&](int piece, int pattern) {
    kernels.read_memory(memory + piece * kPieceBytes, kPieceBytes, pattern);
    return static_cast<double>(kPieceBytes);
  };
  pool.Run(kPieces,
           [&](int piece, int) { std::memset(memory + piece * kPieceBytes, piece, kPieceBytes); });
  // The patterns take turns, so that a change in a shared host's load falls on all alike.
  std::array<double, cpu::kReadPatterns> scores = {};
  for (int turn = 0; turn < 3 * cpu::kReadPatterns; ++turn) {
    const int pattern = turn % cpu::kReadPatterns;
    scores[pattern] += Rate(pool, kPieces, [&](int piece) { return read(piece, pattern); });
  }
  const auto fastest = static_cast<int>(std::ranges::max_element(scores) - scores.begin());
  return BestRate(pool, kPieces, [&](int piece) { return read(piece, fastest); });
}

}  // namespace

absl::StatusOr<MachineLimits> MeasureMachineLimits(int threads) {
  if (const uint64_t available = AvailableMemory(); available < kReadBytes) {
    return absl::ResourceExhaustedError(Message("measuring bandwidth needs ",
                                                FormatBytes(kReadBytes), " of memory, but only ",
                                                FormatBytes(available), " is available."));
  }
  ASSIGN_OR_RETURN(const cpu::KernelTable* kernels, cpu::SelectKernels(""));
  ASSIGN_OR_RETURN(const Pages memory, Pages::Allocate(kReadBytes));
  cpu::ThreadPool pool(threads > 0 ? threads : UsableCores());
  MachineLimits limits = {.isa = kernels->name, .threads = pool.threads()};
  limits.flops_per_second = BestRate(pool, pool.threads() * kSpinsPerThread,
                                     [&](int) { return kernels->spin_multiply_adds(kSpinRounds); });
  limits.read_bytes_per_second = ReadBandwidth(*kernels, pool, memory.data());
  return limits;
}

}  // namespace sluice
