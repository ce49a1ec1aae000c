#pragma once

#include <grpcpp/support/server_callback.h>

#include "engine/engine.h"
#include "sluice/v1/worker.pb.h"
#include "worker/metrics.h"

namespace sluice {

using GenerateReactor = grpc::ServerWriteReactor<v1::GenerateResponse>;

// Each returns a reactor that frees itself.

// Submits the request and streams its updates. Updates that arrive while a write is under way
// join into one message, so the engine never waits for a slow reader.
GenerateReactor* StartGenerateCall(Engine& engine, WorkerMetrics& metrics,
                                   const v1::GenerateRequest& request);

GenerateReactor* RefuseGenerateCall(const absl::Status& status);

}  // namespace sluice
