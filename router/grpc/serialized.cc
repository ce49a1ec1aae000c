#include "router/grpc/serialized.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <cstdint>

#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/generation/request_limits.h"

namespace sluice {
namespace {

namespace pb = google::protobuf;

enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

bool CountFields(pb::io::CodedInputStream& input, const pb::Descriptor& type, size_t& count);

// `field` is null for one that we do not know.
bool SkipValue(pb::io::CodedInputStream& input, uint32_t wire_type,
               const pb::FieldDescriptor* field, size_t& count) {
  if (wire_type == kFixed64) return input.Skip(sizeof(uint64_t));
  if (wire_type == kFixed32) return input.Skip(sizeof(uint32_t));
  if (uint64_t ignored = 0; wire_type == kVarint) return input.ReadVarint64(&ignored);
  int size = 0;
  if (wire_type != kSized || !input.ReadVarintSizeAsInt(&size)) return false;
  if (field == nullptr || field->message_type() == nullptr) return input.Skip(size);
  const auto outer = input.PushLimit(size);
  const bool sound = CountFields(input, *field->message_type(), count);
  input.PopLimit(outer);
  return sound;
}

// False for broken bytes. No message of ours can hold itself, so the recursion is shallow.
bool CountFields(pb::io::CodedInputStream& input, const pb::Descriptor& type, size_t& count) {
  while (const uint32_t tag = input.ReadTag()) {
    ++count;
    if (!SkipValue(input, tag & 7, type.FindFieldByNumber(static_cast<int>(tag >> 3)), count)) {
      return false;
    }
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::Status ParseRequest(const grpc::ByteBuffer& bytes, pb::Message& request) {
  grpc::Slice whole;
  if (!bytes.DumpToSingleSlice(&whole).ok()) return InvalidArgument("The call has no request.");
  const int size = static_cast<int>(whole.size());
  bool sound = true;
  if (whole.size() > kMaxGrpcFields) {
    pb::io::CodedInputStream input(whole.begin(), size);
    size_t fields = 0;
    sound = CountFields(input, *request.GetDescriptor(), fields);
    RETURN_IF_ERROR(CheckCount("The request", fields, "fields", kMaxGrpcFields));
  }
  if (sound && request.ParseFromArray(whole.begin(), size)) return absl::OkStatus();
  return InvalidArgument("The request is no ", request.GetTypeName(),
                         ", or holds a string that is not UTF-8.");
}

absl::StatusOr<grpc::ByteBuffer> SerializeReply(const pb::Message& reply) {
  const size_t size = reply.ByteSizeLong();
  if (size > size_t{kMaxGrpcMessageBytes}) {
    return absl::OutOfRangeError(Message("The reply has ", FormatBytes(size), ", but the limit is ",
                                         FormatBytes(kMaxGrpcMessageBytes),
                                         ". Stream it, or ask for less."));
  }
  return BufferOf(reply.SerializeAsString());
}

grpc::ByteBuffer BufferOf(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

}  // namespace sluice
