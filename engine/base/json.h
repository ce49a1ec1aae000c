#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice {

// Keeps keys in their written order, which chat templates can see. Finding a key takes linear
// time, so read a vocabulary-sized object through nlohmann's SAX interface instead.
using Json = nlohmann::ordered_json;

// The error says where and why the text is not JSON. A UTF-8 byte order mark is skipped.
absl::StatusOr<Json> ParseJson(std::string_view text);

// Reads as ReadTextFile does, and takes Python's NaN and Infinity. Errors name the file.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);

// Compact JSON. Bytes that are not UTF-8 become U+FFFD.
std::string DumpJson(const Json& value);

// The member `key`, or null if it is absent, is JSON null, or `object` is no object.
const Json* FindMember(const Json& object, std::string_view key);

}  // namespace sluice
