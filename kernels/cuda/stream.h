#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::cuda {

class Peers;

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
};

// One GPU's queue of work, and the first failure of any call made for it. After a failure it starts
// nothing more. Not thread-safe, but it may pass from one thread to another.
class Stream {
 public:
  enum class Reason { kOther, kOutOfMemory, kGroupEnded };

  explicit Stream(int gpu);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  bool ok() const { return failure_.empty(); }
  const std::string& failure() const { return failure_; }
  Reason reason() const { return reason_; }
  void Fail(std::string_view failure, Reason reason = Reason::kOther);
  // Keeps a failure of the call `what`. Returns ok().
  bool Check(cudaError_t result, const char* what);

  // CUDA's current GPU belongs to the calling thread, so this precedes each call that uses it.
  void MakeCurrent();
  // For work that is queued by other means than Launch. Also makes the GPU current.
  cudaStream_t handle();

  // With peers, a wait polls, and fails once their group has ended. They may be null.
  Peers* peers() const { return peers_; }
  void set_peers(Peers* peers) { peers_ = peers; }

  int multiprocessors() const { return multiprocessors_; }
  int capability() const { return capability_; }

  // Changes whenever work is queued, or would be in a rehearsal.
  uint64_t progress() const { return progress_; }

  // `args` points to the kernel's one argument. An empty grid is no work.
  void Launch(const char* name, const void* kernel, const LaunchShape& shape, void* args);
  void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);
  void Synchronize();

  // In a rehearsal, launches and products prepare all that they need and queue nothing.
  bool rehearsing() const { return rehearsing_; }
  void set_rehearsing(bool rehearsing) { rehearsing_ = rehearsing; }

  // Whether a kernel may start while the one before it runs, where the GPU and toolkit can.
  void set_overlap_kernels(bool overlap) { overlap_kernels_ = overlap && can_overlap_kernels_; }

 private:
  void AllowSharedMemory(const void* kernel, size_t bytes);

  const int gpu_;
  cudaStream_t handle_ = nullptr;
  Peers* peers_ = nullptr;
  int multiprocessors_ = 0;
  int capability_ = 0;
  bool rehearsing_ = false;
  bool can_overlap_kernels_ = false;
  bool overlap_kernels_ = false;
  bool follows_launch_ = false;
  uint64_t progress_ = 0;
  std::vector<const void*> enlarged_kernels_;
  std::string failure_;
  Reason reason_ = Reason::kOther;
};

// A point in a stream's work. Failures go to the stream.
class Event {
 public:
  // By default a wait sleeps, which leaves the core to the router.
  explicit Event(Stream& stream, unsigned flags = cudaEventBlockingSync | cudaEventDisableTiming);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void Record();
  // Returns at once if nothing was recorded.
  void Wait();
  // Has the later work of `other`, which may be another thread's stream, wait for this point.
  void Precede(Stream& other) const;
  // Both must have been made with timing, and have passed.
  double SecondsSince(const Event& start) const;

 private:
  Stream& stream_;
  cudaEvent_t handle_ = nullptr;
};

// "out of memory (cudaErrorMemoryAllocation)".
std::string Describe(cudaError_t error);

}  // namespace sluice::cuda
