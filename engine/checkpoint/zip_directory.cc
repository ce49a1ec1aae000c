#include "engine/checkpoint/zip_directory.h"

#include <algorithm>
#include <cstring>

#include "engine/base/limits.h"

namespace sluice {
namespace {

// The fixed parts of the format's records.
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kEntryBytes = 46;
constexpr size_t kLocalBytes = 30;

constexpr uint32_t kInZip64Field = 0xffffffff;

template <typename T>
T FieldAt(std::string_view record, size_t offset) {
  T value;
  std::memcpy(&value, record.data() + offset, sizeof(value));
  return value;
}

absl::Status DamagedZip(const JoinedFile& file) { return file.Damaged("is a damaged ZIP archive"); }

absl::StatusOr<std::string> ReadRecord(const JoinedFile& file, uint64_t offset, size_t bytes,
                                       std::string_view signature) {
  std::string record(bytes, '\0');
  RETURN_IF_ERROR(file.ReadAt(offset, bytes, record.data()));
  if (!record.starts_with(signature)) return DamagedZip(file);
  return record;
}

struct Directory {
  uint64_t offset;
  uint64_t members;
};

absl::StatusOr<Directory> FindDirectory(const JoinedFile& file) {
  constexpr size_t kLongestComment = 0xffff;
  const uint64_t tail_bytes =
      std::min<uint64_t>(file.size(), kLocatorBytes + kEndBytes + kLongestComment);
  ASSIGN_OR_RETURN(const std::string tail,
                   FileCursor(file, file.size() - tail_bytes).Bytes(tail_bytes));
  const size_t end = tail.rfind("PK\5\6");
  if (end == std::string::npos || tail.size() - end < kEndBytes) {
    return file.CutShort("its ZIP archive");
  }
  if (end < kLocatorBytes || tail.compare(end - kLocatorBytes, 4, "PK\6\7") != 0) {
    return Directory{FieldAt<uint32_t>(tail, end + 16), FieldAt<uint16_t>(tail, end + 10)};
  }
  const auto end64_offset = FieldAt<uint64_t>(tail, end - kLocatorBytes + 8);
  ASSIGN_OR_RETURN(const std::string end64, ReadRecord(file, end64_offset, kEnd64Bytes, "PK\6\6"));
  return Directory{FieldAt<uint64_t>(end64, 48), FieldAt<uint64_t>(end64, 32)};
}

// The contents of the ZIP64 field among an entry's extra fields, or nothing.
std::string_view Zip64Field(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view contents = extra.substr(4, FieldAt<uint16_t>(extra, 2));
    if (FieldAt<uint16_t>(extra, 0) == 1) return contents;
    extra.remove_prefix(4 + contents.size());
  }
  return {};
}

// The ZIP64 field holds, in order, just those numbers that do not fit in the entry.
uint64_t Widened(uint32_t number, std::string_view& zip64) {
  if (number != kInZip64Field || zip64.size() < sizeof(uint64_t)) return number;
  const auto wide = FieldAt<uint64_t>(zip64, 0);
  zip64.remove_prefix(sizeof(wide));
  return wide;
}

absl::StatusOr<std::pair<std::string, FileRange>> ReadMember(FileCursor& directory) {
  const JoinedFile& file = directory.file();
  ASSIGN_OR_RETURN(const std::string entry, directory.Bytes(kEntryBytes));
  if (!entry.starts_with("PK\1\2")) return DamagedZip(file);
  ASSIGN_OR_RETURN(const std::string name, directory.Bytes(FieldAt<uint16_t>(entry, 28)));
  ASSIGN_OR_RETURN(const std::string extra, directory.Bytes(FieldAt<uint16_t>(entry, 30)));
  RETURN_IF_ERROR(directory.Bytes(FieldAt<uint16_t>(entry, 32)).status());  // A comment.
  if (FieldAt<uint16_t>(entry, 10) != 0) {
    return absl::UnimplementedError(
        Message(file.path().string(), ": ", name, " is compressed, but only archives as ",
                "torch.save writes them are supported. Save the model again."));
  }
  std::string_view zip64 = Zip64Field(extra);
  const uint64_t bytes = Widened(FieldAt<uint32_t>(entry, 24), zip64);
  if (Widened(FieldAt<uint32_t>(entry, 20), zip64) != bytes) return DamagedZip(file);
  const uint64_t start = Widened(FieldAt<uint32_t>(entry, 42), zip64);

  // The member's own header may have other extra fields, with which PyTorch aligns the data.
  ASSIGN_OR_RETURN(const std::string local, ReadRecord(file, start, kLocalBytes, "PK\3\4"));
  const uint64_t offset =
      start + kLocalBytes + FieldAt<uint16_t>(local, 26) + FieldAt<uint16_t>(local, 28);
  if (!file.Holds(offset, bytes)) return file.CutShort(name);
  return std::pair(name, FileRange{offset, bytes});
}

}  // namespace

absl::StatusOr<std::map<std::string, FileRange>> ReadZipDirectory(const JoinedFile& file) {
  ASSIGN_OR_RETURN(const Directory directory, FindDirectory(file));
  if (directory.members > kMaxZipMembers) {
    return file.PastLimit(Message("is a ZIP archive of ", directory.members, " members"),
                          kMaxZipMembers);
  }
  FileCursor cursor(file, directory.offset);
  std::map<std::string, FileRange> members;
  for (uint64_t i = 0; i < directory.members; ++i) {
    ASSIGN_OR_RETURN(auto member, ReadMember(cursor));
    members.insert(std::move(member));
  }
  return members;
}

}  // namespace sluice
