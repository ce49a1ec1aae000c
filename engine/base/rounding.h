// For a value of 0 or more, and a divisor of 1 or more.
#pragma once

#include <concepts>
#include <type_traits>

namespace sluice {

template <std::integral T>
constexpr T DivideUp(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <std::integral T>
constexpr T RoundUp(T value, std::type_identity_t<T> divisor) {
  return DivideUp(value, divisor) * divisor;
}

}  // namespace sluice
