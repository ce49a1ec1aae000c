#pragma once

#include <istream>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/flags_translator.h"

namespace sluice {

// Reads the file of --config: a YAML map from flag names, without their dashes, to values or lists.
absl::StatusOr<std::vector<FlagTranslator::Setting>> ReadConfigFile(std::istream& file,
                                                                    FlagTranslator& translator);

}  // namespace sluice
