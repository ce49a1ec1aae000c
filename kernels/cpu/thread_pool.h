#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace sluice::cpu {

// Threads that stay alive between parallel loops. Between loops they spin briefly, then sleep.
// A loop waits for its tasks and not for the threads, so one that is descheduled while idle delays
// nothing. One thread at a time may call Run.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int task, int thread)>;

  // `threads` counts the caller of Run, which is thread 0.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Runs each task in [0, count) once, starting them in order, and returns when all are done.
  void Run(int count, Task task);

 private:
  void Help(int thread);
  void RunUnclaimed(int thread);

  // Written only while no task is unfinished, and read only by a thread that has claimed one.
  const Task* task_ = nullptr;
  int count_ = 0;

  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> loops_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace sluice::cpu
