#pragma once

namespace sluice::cpu {

constexpr int DivideUp(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int RoundUp(int value, int multiple) { return DivideUp(value, multiple) * multiple; }

}  // namespace sluice::cpu
