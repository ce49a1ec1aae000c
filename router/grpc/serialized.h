// Messages as they travel. The router parses a request itself: gRPC would do so on its own threads,
// before any limit or key is checked, and would report a bad one as UNIMPLEMENTED.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace sluice {

absl::Status ParseRequest(const grpc::ByteBuffer& bytes, google::protobuf::Message& request);

// An error if it is over the limit of a message.
absl::StatusOr<grpc::ByteBuffer> SerializeReply(const google::protobuf::Message& reply);

grpc::ByteBuffer BufferOf(const std::string& bytes);

}  // namespace sluice
