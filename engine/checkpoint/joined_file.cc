#include "engine/checkpoint/joined_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sluice {

static_assert(std::endian::native == std::endian::little);

absl::StatusOr<std::shared_ptr<const JoinedFile>> JoinedFile::Open(
    const std::vector<std::filesystem::path>& pieces) {
  auto file = std::make_shared<JoinedFile>();
  for (const std::filesystem::path& path : pieces) {
    ASSIGN_OR_RETURN(InputFile piece, InputFile::Open(path));
    file->size_ += piece.size();
    file->pieces_.push_back(std::move(piece));
  }
  return file;
}

absl::Status JoinedFile::ReadAt(uint64_t offset, uint64_t bytes, void* destination) const {
  if (!Holds(offset, bytes)) return CutShort(Message("the data at byte ", offset));
  auto* next = static_cast<std::byte*>(destination);
  for (const InputFile& piece : pieces_) {
    const uint64_t skipped = std::min(offset, piece.size());
    const uint64_t count = std::min(bytes, piece.size() - skipped);
    RETURN_IF_ERROR(piece.ReadAt(skipped, count, next));
    offset -= skipped;
    bytes -= count;
    next += count;
  }
  return absl::OkStatus();
}

absl::Status JoinedFile::Damaged(const std::string& how) const {
  return absl::DataLossError(Message(path().string(), " ", how, ". Download it again."));
}

absl::Status JoinedFile::CutShort(const std::string& what) const {
  return Damaged(Message("is cut short: its ", size_, " bytes end before ", what, " does"));
}

absl::Status JoinedFile::PastLimit(const std::string& what, uint64_t limit) const {
  return Damaged(Message(what, ", but the limit is ", limit));
}

absl::StatusOr<std::string> FileCursor::Bytes(uint64_t count) {
  if (!file_.Holds(position_, count)) return file_.CutShort("its header");
  std::string bytes(count, '\0');
  RETURN_IF_ERROR(Copy(count, bytes.data()));
  return bytes;
}

absl::Status FileCursor::Copy(uint64_t bytes, void* destination) {
  constexpr uint64_t kBufferBytes = 1 << 16;
  if (!file_.Holds(position_, bytes)) return file_.CutShort("its header");
  if (bytes > kBufferBytes) {
    position_ += bytes;
    return file_.ReadAt(position_ - bytes, bytes, destination);
  }
  if (position_ + bytes > buffer_start_ + buffer_.size()) {
    buffer_start_ = position_;
    buffer_.resize(std::min(kBufferBytes, file_.size() - position_));
    RETURN_IF_ERROR(file_.ReadAt(buffer_start_, buffer_.size(), buffer_.data()));
  }
  std::memcpy(destination, buffer_.data() + (position_ - buffer_start_), bytes);
  position_ += bytes;
  return absl::OkStatus();
}

}  // namespace sluice
