// Between the messages of inference.proto and the router's own types.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "router/generation/reply.h"
#include "router/generation/request.h"
#include "sluice/v1/inference.pb.h"

namespace sluice {

absl::StatusOr<GenerationRequest> FromProto(const v1::ChatRequest& request);
absl::StatusOr<GenerationRequest> FromProto(const v1::CompleteRequest& request);
absl::StatusOr<PromptRequest> FromProto(const v1::TokenizeRequest& request);

void FillChoice(const ValidRequest& request, const Choice& choice, v1::Choice& message);
void FillUsage(const Usage& usage, v1::Usage& message);

// For any of the four chat and completion responses.
template <typename Response>
void FillResponse(const ReplyHeader& header, std::span<const Choice> choices, Response& response) {
  response.set_id(header.id);
  response.set_model(header.model());
  response.set_system_fingerprint(header.system_fingerprint);
  for (const Choice& choice : choices) FillChoice(*header.request, choice, *response.add_choices());
}

}  // namespace sluice
