// Reading the replies of an OpenAI-style server, which is trusted with no shape.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/base/json_members.h"
#include "tools/client/sse.h"
#include "tools/client/token_counts.h"

namespace sluice {

// Empty unless `value` is a whole number of 0 or more.
std::optional<int64_t> CountOf(const Json& value);

// What a choice, or a chunk's part of one, has of the answer and of the reasoning before it.
std::string_view AnswerText(const Json& choice);
std::string_view ReasoningText(const Json& choice);

// A token may have no text, so an empty part counts unless it only opens or closes the answer.
bool CarriesOutput(const Json& choice);

// The `usage` of a reply or chunk.
std::optional<TokenCounts> ReadUsage(const Json& reply);

// The first id in a reply from /v1/models.
absl::StatusOr<std::string> FirstListedModel(std::string_view body);

// One short line: the message of an error object, or else the start of the body.
std::string DescribeError(std::string_view body);

inline constexpr char kUnfinishedStream[] = "the stream ended without a finish_reason";

// Reads the chunks of a streamed completion or chat.
class ChunkReader {
 public:
  // Calls `on_chunk` for each that `bytes` completes. Fails on an error event or a malformed one.
  absl::Status Feed(std::string_view bytes, absl::FunctionRef<void(const Json&)> on_chunk);

 private:
  SseParser parser_;
};

}  // namespace sluice
