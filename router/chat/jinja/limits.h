// Bounds on a template, which is someone else's program run on a client's data.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxNameBytes = 256;
// Blocks, brackets and operators inside one another, in the source.
inline constexpr int kMaxSyntaxDepth = 200;
// Statements and expressions under way at once, through all macro calls.
inline constexpr int kMaxRecursionDepth = 1000;
// Lists and dicts inside one another.
inline constexpr int kMaxValueDepth = 256;
// The output, and any one value with all that it holds.
inline constexpr size_t kMaxValueBytes = size_t{64} << 20;
// The same as in Jinja's sandbox.
inline constexpr int64_t kMaxRangeItems = 100'000;

// A step is a statement, an expression, an item of a list, or kBytesPerStep bytes of a string.
// Counting data as well as code makes this a bound on memory as well as on time.
inline constexpr size_t kMaxSteps = 20'000'000;
inline constexpr size_t kBytesPerStep = 32;
// What it costs to allocate a small string, tuple or object.
inline constexpr size_t kStepsPerAllocation = 4;

}  // namespace sluice::jinja
