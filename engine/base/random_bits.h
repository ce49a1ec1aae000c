#pragma once

#include <cstdint>
#include <random>

namespace sluice {

// For seeds and request ids; not for secrets. Thread-safe.
inline uint64_t RandomBits() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    std::seed_seq seeds = {device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return generator();
}

}  // namespace sluice
