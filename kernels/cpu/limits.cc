#include "kernels/cpu/limits.h"

#include <algorithm>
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

// `work` returns how much one task did.
double BestRate(cpu::ThreadPool& pool, int tasks, absl::FunctionRef<double(int task)> work) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<double> amount = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.Run(tasks, [&](int task, int) { amount += work(task); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / time.count());
  }
  return best;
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

  const auto piece = [&](int index) { return memory.data() + index * kPieceBytes; };
  pool.Run(kPieces, [&](int index, int) { std::memset(piece(index), 1, kPieceBytes); });
  for (int pattern = 0; pattern < cpu::kReadPatterns; ++pattern) {
    const double rate = BestRate(pool, kPieces, [&](int index) {
      kernels->read_memory(piece(index), kPieceBytes, pattern);
      return static_cast<double>(kPieceBytes);
    });
    limits.read_bytes_per_second = std::max(limits.read_bytes_per_second, rate);
  }
  limits.flops_per_second = BestRate(pool, pool.threads() * kSpinsPerThread,
                                     [&](int) { return kernels->spin_multiply_adds(kSpinRounds); });
  return limits;
}

}  // namespace sluice
