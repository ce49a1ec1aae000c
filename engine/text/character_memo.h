#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace sluice {

// Remembers a small fact about each character, working it out when it is first asked for. As a
// static object it takes memory only for the scripts that occur. Thread-safe.
class CharacterMemo {
 public:
  // `compute(code)` must give a value below 255, and always the same one.
  template <typename Compute>
  uint8_t Get(char32_t code, const Compute& compute) {
    const std::atomic_ref value_plus_one(values_plus_one_[code]);
    uint8_t stored = value_plus_one.load(std::memory_order_relaxed);
    if (stored == 0) [[unlikely]] {
      stored = compute(code) + 1;
      value_plus_one.store(stored, std::memory_order_relaxed);
    }
    return stored - 1;
  }

 private:
  std::array<uint8_t, 0x110000> values_plus_one_{};
};

}  // namespace sluice
