#include <cuda_runtime_api.h>

#include <cstddef>
#include <utility>

#include "kernels/cuda/device/ptx.h"
#include "tests/cuda/ptx/probes.h"

namespace sluice::test {
namespace {

using cuda::BFloat16;
using cuda::Half;

constexpr int kLanes = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr size_t kSharedBytes = 2 * kLanes * sizeof(uint4);

struct Words {
  uint32_t* in;
  uint32_t* out;
};

__device__ unsigned ThreadInGrid() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ Words OwnWords(Words all, int taken, int given) {
  return {all.in + ThreadInGrid() * taken, all.out + ThreadInGrid() * given};
}

template <typename T>
__global__ void PackKernel(Words all) {
  const auto [in, out] = OwnWords(all, 2, 1);
  *out = cuda::PackPair(T{}, __uint_as_float(in[0]), __uint_as_float(in[1]));
}

__global__ void WidenKernel(Words all) {
  const auto [in, out] = OwnWords(all, 1, 1);
  *out = __float_as_uint(cuda::ToFloat(Half{static_cast<uint16_t>(*in)}));
}

__global__ void WidenPairKernel(Words all) {
  const auto [in, out] = OwnWords(all, 1, 1);
  *out = cuda::WidenFloat8Pair(*in);
}

__global__ void Exp2Kernel(Words all) {
  const auto [in, out] = OwnWords(all, 1, 1);
  *out = __float_as_uint(cuda::Exp2(__uint_as_float(*in)));
}

template <typename T>
__global__ void MmaKernel(Words all) {
  const auto [in, out] = OwnWords(all, 10, 4);
  const uint32_t a[4] = {in[0], in[1], in[2], in[3]};
  float c[4];
  for (int i = 0; i < 4; ++i) c[i] = __uint_as_float(in[6 + i]);
  cuda::Mma(T{}, c, a, in[4], in[5]);
  for (int i = 0; i < 4; ++i) out[i] = __float_as_uint(c[i]);
}

template <bool kTransposed>
__global__ void LoadKernel(Words all) {
  const auto [in, out] = OwnWords(all, 5, 4);
  auto* rows = cuda::SharedMemory<uint4>();
  rows[threadIdx.x] = uint4{in[0], in[1], in[2], in[3]};
  __syncthreads();
  uint32_t pairs[4];
  if constexpr (kTransposed) {
    cuda::LoadMatricesTransposed(pairs, rows + in[4]);
  } else {
    cuda::LoadMatrices(pairs, rows + in[4]);
  }
  for (int i = 0; i < 4; ++i) out[i] = pairs[i];
}

__global__ void CopyKernel(Words all) {
  const auto [in, out] = OwnWords(all, 8, 8);
  auto* first = cuda::SharedMemory<uint4>();
  uint4* second = first + kLanes;
  const unsigned next = (threadIdx.x + 1) % kLanes;
  second[threadIdx.x] = uint4{1, 2, 3, 4};
  __syncthreads();
  cuda::CopyAsync(first + threadIdx.x, in, true);
  cuda::CommitCopies();
  cuda::CopyAsync(second + threadIdx.x, in + 4, threadIdx.x % 2 == 0);
  cuda::CommitCopies();
  cuda::CommitCopies();  // An empty group counts too.
  cuda::WaitForCopies<2>();
  __syncthreads();
  reinterpret_cast<uint4*>(out)[0] = first[next];
  cuda::WaitForCopies<1>();
  __syncthreads();
  reinterpret_cast<uint4*>(out)[1] = second[next];
}

__global__ void ShuffleKernel(Words all) {
  const auto [in, out] = OwnWords(all, 2, 3);
  const uint64_t both = __shfl_xor_sync(kAllLanes, in[0] | uint64_t{in[1]} << 32, 5);
  out[0] = static_cast<uint32_t>(both);
  out[1] = static_cast<uint32_t>(both >> 32);
  out[2] = __shfl_sync(kAllLanes, in[0], 7);
}

__global__ void SumKernel(Words all) {
  cuda::ReleaseNextKernel();
  // A line that is fetched too early must not hide what the earlier kernel writes to it.
  cuda::Prefetch(all.in + blockIdx.x * blockDim.x, kLanes * sizeof(uint32_t));
  cuda::AwaitEarlierKernel();
  const unsigned own = ThreadInGrid();
  all.out[own] = all.in[own] + all.in[(own + 1) % (gridDim.x * blockDim.x)];
}

// In the order of Probe.
void (*const kKernels[])(Words) = {
    PackKernel<Half>,  PackKernel<BFloat16>, WidenKernel,     PackKernel<cuda::Float8>,
    WidenPairKernel,   Exp2Kernel,           MmaKernel<Half>, MmaKernel<BFloat16>,
    LoadKernel<false>, LoadKernel<true>,     CopyKernel,      ShuffleKernel,
    SumKernel};

// One probe's run. It keeps the first failure.
class ProbeRun {
 public:
  const char* Run(Probe probe, int threads, std::span<const uint32_t> in, std::span<uint32_t> out) {
    Words words{};
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    Check(cudaMalloc(reinterpret_cast<void**>(&words.in), in.size_bytes()));
    Check(cudaMalloc(reinterpret_cast<void**>(&words.out), out.size_bytes()));
    Check(cudaMemcpyAsync(words.in, in.data(), in.size_bytes(), cudaMemcpyHostToDevice, stream_));
    Launch(probe, threads, words, /*overlaps=*/false);
    for (int round = 1; probe == Probe::kOverlappingSums && round < kOverlappingRounds; ++round) {
      std::swap(words.in, words.out);
      Launch(probe, threads, words, CanOverlap());
    }
    Check(
        cudaMemcpyAsync(out.data(), words.out, out.size_bytes(), cudaMemcpyDeviceToHost, stream_));
    Check(cudaStreamSynchronize(stream_));
    Check(cudaFree(words.in));
    Check(cudaFree(words.out));
    Check(cudaStreamDestroy(stream_));
    return error_ != cudaSuccess ? cudaGetErrorString(error_) : nullptr;
  }

 private:
  void Check(cudaError_t error) {
    if (error_ == cudaSuccess) error_ = error;
  }

  bool CanOverlap() {
    int major = 0;
    Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    return major >= 9;
  }

  void Launch(Probe probe, int threads, Words words, bool overlaps) {
    if (error_ != cudaSuccess) return;
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{
        dim3(threads / kLanes), dim3(kLanes), kSharedBytes, stream_, &overlap, overlaps ? 1U : 0U};
    void* arguments[] = {&words};
    Check(cudaLaunchKernelExC(&config, cuda::EntryPoint(kKernels[static_cast<int>(probe)]),
                              arguments));
  }

  cudaStream_t stream_ = nullptr;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace
}  // namespace sluice::test

const char* SluiceCheckProbeGpu() {
  int major = 0;
  const cudaError_t error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  if (error != cudaSuccess) return cudaGetErrorString(error);
  return major < 8 ? "its compute capability is below 8.0" : nullptr;
}

const char* SluiceRunProbe(sluice::test::Probe probe, int threads,
                           const std::span<const uint32_t>& in, const std::span<uint32_t>& out) {
  return sluice::test::ProbeRun().Run(probe, threads, in, out);
}
