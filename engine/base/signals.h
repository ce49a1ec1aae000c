#pragma once

#include <initializer_list>

#include "absl/status/statusor.h"

namespace sluice {

// Blocks `signals` for WaitForSignal and ignores SIGPIPE. Call it before any thread starts.
void BlockSignals(std::initializer_list<int> signals);

// Returns the first of the blocked `signals` to arrive.
int WaitForSignal(std::initializer_list<int> signals);

// A descriptor, which the caller closes, that is readable once one of the blocked `signals` came.
absl::StatusOr<int> OpenSignalDescriptor(std::initializer_list<int> signals);

}  // namespace sluice
