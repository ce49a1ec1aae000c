#include "engine/text/pattern_syntax.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/text/unicode_tables.h"

namespace sluice {
namespace {

constexpr size_t kLongestCount = 16;  // Of the text between the braces of "{1,3}".

absl::Status Refuse(std::string_view syntax) {
  return absl::UnimplementedError(Message("\"", syntax, "\" is not supported in a pattern"));
}

bool IsGeneralCategory(std::string_view name) {
  return (name.size() == 1 || (name.size() == 2 && absl::ascii_islower(name[1]))) &&
         std::string_view("LMNPSZC").find(name[0]) != name.npos;
}

// The members of a character class for a general category such as L or Nd.
std::string CategoryMembers(std::string_view name) {
  std::string members = Message("\\p{", name, "}");
  for (const auto& [category, codes] : kAddedAfterUnicode14) {
    if (!category.starts_with(name)) continue;
    absl::StrAppendFormat(&members, "\\x{%X}-\\x{%X}", uint32_t{codes.first}, uint32_t{codes.last});
  }
  return members;
}

std::string WordMembers() {
  std::string members = R"(\p{Alphabetic})";
  for (const char* category : {"L", "M", "Nd", "Pc"}) members += CategoryMembers(category);
  return members;
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        RETURN_IF_ERROR(Escape());
      } else {
        RETURN_IF_ERROR(class_depth_ > 0 ? InsideClass() : OutsideClass());
      }
    }
    return std::move(output_);
  }

 private:
  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  absl::Status Copy(size_t length) {
    output_ += Take(length);
    return absl::OkStatus();
  }

  absl::Status OutsideClass() {
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) return Group();
    if (rest_[0] == '{') return Count();
    if (rest_[0] != '[') return Copy(1);
    class_depth_ = 1;
    output_ += Take(rest_.starts_with("[^") ? 2 : 1);
    return Copy(rest_.starts_with(']') ? 1 : 0);  // A leading ] is a member.
  }

  // PCRE2 has no classes within classes, so an inner one gives its members to the outer.
  absl::Status InsideClass() {
    for (const std::string_view syntax : {"&&", "[^", "[:", "[]"}) {
      if (rest_.starts_with(syntax)) return Refuse(syntax);
    }
    const char c = Take(1)[0];
    if (c == '[') {
      ++class_depth_;
      if (rest_.starts_with('-')) output_ += '\\';
    } else if (c == '-' && rest_.starts_with(']')) {
      output_ += "\\-";
    } else if (c != ']' || --class_depth_ == 0) {
      output_ += c;
    }
    return absl::OkStatus();
  }

  absl::Status Group() {
    for (const std::string_view shared : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(shared)) return Copy(shared.size());
    }
    // A bare (?i) takes in the alternatives after it, which is the same only at the start.
    if (output_.empty() && rest_.starts_with("(?i)")) return Copy(4);
    return Refuse(rest_.substr(0, 4));
  }

  // Oniguruma reads {n,m}+ and {n}? as two repeats, and {,m} as {0,m}.
  absl::Status Count() {
    const size_t close = rest_.substr(0, kLongestCount).find_first_not_of("0123456789,", 1);
    if (close == rest_.npos || rest_[close] != '}') return Copy(1);
    const std::string_view count = rest_.substr(0, close + 2);
    const bool exact = count.substr(0, close).find(',') == count.npos;
    if (count.starts_with("{,") || count.ends_with('+') || (exact && count.ends_with('?'))) {
      return Refuse(count);
    }
    return Copy(close + 1);
  }

  absl::Status Escape() {
    const char c = rest_.size() > 1 ? rest_[1] : '\0';
    if (!absl::ascii_isalnum(c) || std::string_view("tnrfaeAzZ").find(c) != rest_.npos) {
      return Copy(2);
    }
    if (c == 'p' || c == 'P') return Property();
    if (c == 'x') return HexEscape();
    const std::string_view escape = Take(2);
    const bool negated = absl::ascii_isupper(c);
    switch (c) {
      case 's':  // PCRE2's own \s also takes U+180E.
      case 'S':
        output_ += negated ? R"(\P{White_Space})" : R"(\p{White_Space})";
        return absl::OkStatus();
      case 'd':
      case 'D':
        return Class(CategoryMembers("Nd"), negated, escape);
      case 'w':
      case 'W':  // Outside brackets, Oniguruma also counts Latin-1's superscripts and fractions.
        return Class(WordMembers() + (class_depth_ > 0 ? "" : "²³¹¼½¾"), negated, escape);
      case 'u':
        return CodeEscape(Take(4));
      default:
        return Refuse(escape);
    }
  }

  absl::Status CodeEscape(std::string_view digits) {
    if (std::ranges::count_if(digits, absl::ascii_isxdigit) != 4) {
      return Refuse(Message("\\u", digits));
    }
    output_ += Message("\\x{", digits, "}");
    return absl::OkStatus();
  }

  // Without braces, \x80 and above are bytes to Oniguruma and characters to PCRE2.
  absl::Status HexEscape() {
    if (rest_.starts_with("\\x{")) return Copy(ThroughClosingBrace());
    return rest_.size() > 2 && rest_[2] < '8' ? Copy(2) : Refuse(rest_.substr(0, 4));
  }

  absl::Status Property() {
    const std::string_view syntax = Take(ThroughClosingBrace());
    if (syntax.size() < 5 || syntax[2] != '{' || !syntax.ends_with('}')) return Refuse(syntax);
    const std::string_view name = syntax.substr(3, syntax.size() - 4);
    // C and Cn hold the unassigned code points, which depend on PCRE2's Unicode version.
    if (!IsGeneralCategory(name) || name == "C" || name == "Cn") return Refuse(syntax);
    return Class(CategoryMembers(name), /*negated=*/syntax[1] == 'P', syntax);
  }

  size_t ThroughClosingBrace() const { return std::min(rest_.find('}'), rest_.size() - 1) + 1; }

  absl::Status Class(const std::string& members, bool negated, std::string_view syntax) {
    if (class_depth_ > 0 && negated) return Refuse(Message("[", syntax, "]"));
    output_ += class_depth_ > 0 ? members : Message(negated ? "[^" : "[", members, "]");
    return absl::OkStatus();
  }

  std::string_view rest_;
  std::string output_;
  int class_depth_ = 0;
};

}  // namespace

absl::StatusOr<std::string> OnigurumaToPcre2(std::string_view pattern) {
  return Translator(pattern).Run();
}

}  // namespace sluice
