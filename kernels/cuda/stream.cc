#include "kernels/cuda/stream.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "kernels/cuda/peers.h"

namespace sluice::cuda {
namespace {

// A kernel gets more shared memory than this only on request.
constexpr size_t kDefaultSharedBytes = 48 << 10;

// Graphs keep overlapping launches from CUDA 12.3 on. Code built for older GPUs would not wait.
constexpr int kFirstOverlapVersion = 12030;
constexpr int kFirstOverlapMajor = 9;
constexpr bool kBuiltForOverlap =
    CUDART_VERSION >= kFirstOverlapVersion && SLUICE_NEWEST_CAPABILITY >= 10 * kFirstOverlapMajor;

// CUDA's own waits would last for ever if a peer never ran its side of a collective.
void AwaitWithPeers(Stream& stream, absl::FunctionRef<cudaError_t()> query) {
  PollUntil([&] {
    const cudaError_t result = query();
    const bool over = result != cudaErrorNotReady;
    if (over) stream.Check(result, "queued work");
    // Also after the work is over, since an abort ends it early.
    return !stream.peers()->Healthy() || over;
  });
}

}  // namespace

Stream::Stream(int gpu) : gpu_(gpu) {
  int major = 0;
  int minor = 0;
  int driver = 0;
  MakeCurrent();
  if (!ok()) return;
  Check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  Check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, gpu),
        "cudaDeviceGetAttribute");
  Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu),
        "cudaDeviceGetAttribute");
  Check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu),
        "cudaDeviceGetAttribute");
  capability_ = 10 * major + minor;
  Check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  can_overlap_kernels_ =
      kBuiltForOverlap && major >= kFirstOverlapMajor && driver >= kFirstOverlapVersion;
}

Stream::~Stream() {
  if (handle_ != nullptr) Check(cudaStreamDestroy(handle()), "cudaStreamDestroy");
}

void Stream::Fail(std::string_view failure, Reason reason) {
  if (!ok()) return;
  failure_ = Message("GPU ", gpu_, ": ", failure, failure.ends_with('.') ? "" : ".");
  reason_ = reason;
}

bool Stream::Check(cudaError_t result, const char* what) {
  if (result != cudaSuccess) {
    Fail(Message(what, " failed: ", Describe(result)),
         result == cudaErrorMemoryAllocation ? Reason::kOutOfMemory : Reason::kOther);
  }
  return ok();
}

void Stream::MakeCurrent() { Check(cudaSetDevice(gpu_), "cudaSetDevice"); }

cudaStream_t Stream::handle() {
  MakeCurrent();
  follows_launch_ = false;
  ++progress_;
  return handle_;
}

void Stream::AllowSharedMemory(const void* kernel, size_t bytes) {
  if (bytes <= kDefaultSharedBytes || std::ranges::count(enlarged_kernels_, kernel) > 0) return;
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(bytes)),
        "cudaFuncSetAttribute");
  enlarged_kernels_.push_back(kernel);
}

void Stream::Launch(const char* name, const void* kernel, const LaunchShape& shape, void* args) {
  if (!ok() || shape.grid.x == 0) return;
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = shape.grid;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.attrs = &overlap;
  // Only with a kernel of ours, which is known to wait for the one before it.
  config.numAttrs = overlap_kernels_ && follows_launch_ ? 1 : 0;
  config.stream = handle();
  AllowSharedMemory(kernel, shape.shared_bytes);
  if (rehearsing_) return;
  if (const cudaError_t result = cudaLaunchKernelExC(&config, kernel, &args);
      result != cudaSuccess) {
    Check(result, Message("launching the kernel ", name).c_str());
  }
  follows_launch_ = true;
}

void Stream::Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (ok() && bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, kind, handle()), "cudaMemcpyAsync");
}

void Stream::Synchronize() {
  cudaStream_t stream = handle();
  if (peers_ != nullptr) return AwaitWithPeers(*this, [&] { return cudaStreamQuery(stream); });
  Check(cudaStreamSynchronize(stream), "queued work");
}

Event::Event(Stream& stream, unsigned flags) : stream_(stream) {
  stream.MakeCurrent();
  stream.Check(cudaEventCreateWithFlags(&handle_, flags), "cudaEventCreateWithFlags");
}

Event::~Event() {
  stream_.MakeCurrent();
  if (handle_ != nullptr) stream_.Check(cudaEventDestroy(handle_), "cudaEventDestroy");
}

void Event::Record() {
  if (stream_.ok()) stream_.Check(cudaEventRecord(handle_, stream_.handle()), "cudaEventRecord");
}

void Event::Wait() {
  stream_.MakeCurrent();
  if (stream_.peers() != nullptr) {
    return AwaitWithPeers(stream_, [&] { return cudaEventQuery(handle_); });
  }
  if (stream_.ok()) stream_.Check(cudaEventSynchronize(handle_), "queued work");
}

void Event::Precede(Stream& other) const {
  if (!other.ok()) return;
  other.Check(cudaStreamWaitEvent(other.handle(), handle_, 0), "cudaStreamWaitEvent");
}

double Event::SecondsSince(const Event& start) const {
  float milliseconds = 0;
  stream_.Check(cudaEventElapsedTime(&milliseconds, start.handle_, handle_),
                "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

std::string Describe(cudaError_t error) {
  return Message(cudaGetErrorString(error), " (", cudaGetErrorName(error), ")");
}

}  // namespace sluice::cuda
