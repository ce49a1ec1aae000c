// Chat and completion replies as JSON, in OpenAI's shapes.
#pragma once

#include <span>
#include <string>

#include "router/generation/reply.h"
#include "router/metrics.h"

namespace sluice {

std::string ReplyJson(Endpoint endpoint, const ReplyHeader& header, std::span<const Choice> choices,
                      const Usage& usage);

// A stream's chunk. Where the stream ends with a usage chunk, the others say "usage": null.
std::string ChunkJson(Endpoint endpoint, const ReplyHeader& header, const Choice& part,
                      bool usage_follows);
// The first chunk of a chat's choice, which gives only its role.
std::string OpeningChunkJson(const ReplyHeader& header, int index, bool usage_follows);

std::string UsageChunkJson(Endpoint endpoint, const ReplyHeader& header, const Usage& usage);

}  // namespace sluice
