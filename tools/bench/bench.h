#pragma once

#include <span>

namespace sluice {

// `sluice bench`: measures a running server, this machine's limits, or both, and prints the report.
// `arguments` are those after "bench". Returns the exit code, which is 1 if any request failed.
int RunBench(std::span<char* const> arguments);

}  // namespace sluice
