// Checks on names that come from a user or from the hub, before they become paths in the cache.
#pragma once

#include <string_view>

namespace sluice::hub {

// "name" or "org/name", by the hub's rules.
bool IsRepoName(std::string_view text);

// A relative path that stays inside the folder it is joined to.
bool IsContainedPath(std::string_view text);

// Usable as a file name. Mirrors may use etags that are no hash.
bool IsEtag(std::string_view text);

// 40 lower-case hexadecimal digits, as in a commit's name.
bool IsSha1(std::string_view text);
// That, or the 64 of a SHA-256.
bool IsHash(std::string_view text);

}  // namespace sluice::hub
