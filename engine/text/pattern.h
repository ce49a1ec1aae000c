#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace sluice {

// A compiled regular expression in Oniguruma's syntax. Immutable and thread-safe.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  static absl::StatusOr<Pattern> Compile(std::string_view pattern);

  // The first match at or after `from` in `text`, which must be valid UTF-8. Fails if the pattern
  // backtracks out of all proportion to the text.
  absl::StatusOr<std::optional<Match>> Find(std::string_view text, size_t from) const;

 private:
  explicit Pattern(pcre2_real_code_8* code);

  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace sluice
