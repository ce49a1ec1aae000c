// Small kernels that each use one primitive of kernels/cuda/device/ptx.h. They are built into two
// libraries: libsluice_ptx_probes.so by nvcc, and libsluice_ptx_probes_emulated.so.
#pragma once

#include <cstdint>
#include <span>

namespace sluice::test {

// With the words that a thread takes and gives. Each block is one warp.
enum class Probe {
  kPackHalves,       // Low, high → pair.
  kPackBFloat16s,    // The same.
  kWidenHalf,        // Bits → float.
  kPackFloat8s,      // Low, high → pair.
  kWidenFloat8s,     // Pair → pair of float16.
  kExp2,             // Float → float.
  kMmaHalves,        // a[4], b[2], c[4] → c[4].
  kMmaBFloat16s,     // The same.
  kLoad,             // A row[4] to store, the lane whose row to load → pairs[4].
  kLoadTransposed,   // The same.
  kCopy,             // Two chunks[4] → the next lane's, the second as zeros if that lane is odd.
  kShuffle,          // Low, high → both from lane ^ 5 as one value, low from lane 7.
  kOverlappingSums,  // Word → it plus the next thread's in the grid, kOverlappingRounds times over.
};

inline constexpr int kOverlappingRounds = 9;

}  // namespace sluice::test

// Both return null, or what went wrong. Probes run on the first GPU, with whole warps of threads.
extern "C" [[gnu::visibility("default")]] const char* SluiceCheckProbeGpu();
extern "C" [[gnu::visibility("default")]] const char* SluiceRunProbe(
    sluice::test::Probe probe, int threads, const std::span<const uint32_t>& in,
    const std::span<uint32_t>& out);
