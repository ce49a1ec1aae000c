#include "router/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Longer symbols come before their prefixes.
constexpr std::string_view kSymbols[] = {"//", "**", "==", "!=", ">=", "<=", "+", "-", "/",
                                         "*",  "%",  "~",  "[",  "]",  "(",  ")", "{", "}",
                                         ">",  "<",  "=",  ".",  ":",  "|",  ","};

bool IsNameCharacter(char32_t code) { return code == '_' || IsLetter(code) || IsDigit(code); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  absl::StatusOr<std::vector<Token>> Run() && {
    for (size_t tag = 0; (tag = NextTag(at_)) != kNowhere;) {
      TextUpTo(tag);
      RETURN_IF_ERROR(Tag());
    }
    if (at_ < source_.size()) Emit(Token::Kind::kText, "", Value::String(source_.substr(at_)));
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char Peek(size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0';
  }

  bool Take(std::string_view expected) {
    if (!source_.substr(at_).starts_with(expected)) return false;
    at_ += expected.size();
    return true;
  }

  int Line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void Emit(Token::Kind kind, std::string_view spelling, Value value = {}) {
    tokens_.push_back({kind, Line(), std::string(spelling), std::move(value)});
  }

  size_t NextTag(size_t from) const {
    for (; (from = source_.find('{', from)) != kNowhere; ++from) {
      if (source_.substr(from + 1, 1).find_first_of("{%#") == 0) return from;
    }
    return kNowhere;
  }

  // Emits the text before the tag that opens at `tag`, less the white space that the tag removes.
  void TextUpTo(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    const std::string_view sign = source_.substr(tag + 2, 1);
    if (sign == "-") {
      text = text.substr(0, SkipSpaceBack(text, text.size()));
    } else if (sign != "+" && source_[tag + 1] != '{') {
      const size_t line = text.rfind('\n') + 1;
      const bool starts_line = line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && SkipSpace(text, line) == text.size()) text = text.substr(0, line);
    }
    if (!text.empty()) Emit(Token::Kind::kText, "", Value::String(text));
    at_ = tag;
  }

  std::string_view TakeOpener() {
    const std::string_view opener = source_.substr(at_, 2);
    at_ += 2;
    if (!Take("-")) Take("+");
    return opener;
  }

  // Takes "}}", "%}" or "#}", with its sign and the white space that it removes.
  bool TakeCloser(std::string_view closer) {
    const bool block = closer != "}}";
    const char sign = Peek() == '-' || (block && Peek() == '+') ? Peek() : '\0';
    const size_t begin = sign == 0 ? at_ : at_ + 1;
    if (source_.substr(begin, 2) != closer) return false;
    at_ = begin + 2;
    if (sign == '-') at_ = SkipSpace(source_, at_);
    if (sign == 0 && block) Take("\n");
    return true;
  }

  // Takes `word` and the white space around it if only "%}" follows.
  bool TakeLoneWord(std::string_view word) {
    const size_t start = at_;
    at_ = SkipSpace(source_, at_);
    if (Take(word)) {
      at_ = SkipSpace(source_, at_);
      const size_t sign = Peek() == '-' || Peek() == '+' ? 1 : 0;
      if (source_.substr(at_ + sign, 2) == "%}") return true;
    }
    at_ = start;
    return false;
  }

  absl::Status Tag() {
    const std::string_view opener = TakeOpener();
    if (opener == "{#") return Comment();
    if (opener == "{%" && TakeLoneWord("raw")) return RawBlock();
    Emit(Token::Kind::kSymbol, opener);
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    const int opened_on = Line();
    brackets_ = 0;
    while ((at_ = SkipSpace(source_, at_)) < source_.size()) {
      const int line = Line();
      if (brackets_ <= 0 && TakeCloser(closer)) {
        tokens_.push_back({Token::Kind::kSymbol, line, std::string(closer)});
        return absl::OkStatus();
      }
      RETURN_IF_ERROR(TokenInTag());
    }
    return ErrorAtLine(opened_on, Message("'", opener, "' is not closed by '", closer, "'"));
  }

  absl::Status Comment() {
    const size_t end = source_.find("#}", at_);
    if (end == kNowhere) return ErrorAtLine(Line(), "the comment is not closed by '#}'");
    const bool has_sign = end > at_ && (source_[end - 1] == '-' || source_[end - 1] == '+');
    at_ = has_sign ? end - 1 : end;
    TakeCloser("#}");
    return absl::OkStatus();
  }

  absl::Status RawBlock() {
    if (!Take("%}")) TakeCloser("%}");  // trim_blocks does not apply to the opening tag.
    const size_t body = at_;
    const int line = Line();
    for (size_t tag = body; (tag = source_.find("{%", tag)) != kNowhere; ++tag) {
      at_ = tag;
      TakeOpener();
      if (!TakeLoneWord("endraw")) continue;
      const size_t closer = std::exchange(at_, body);
      TextUpTo(tag);
      at_ = closer;
      TakeCloser("%}");
      return absl::OkStatus();
    }
    return ErrorAtLine(line, "'raw' is not closed by 'endraw'");
  }

  absl::Status TokenInTag() {
    if (Peek() == '"' || Peek() == '\'') return String();
    if (absl::ascii_isdigit(Peek())) return Number();
    const size_t begin = at_;
    for (const Character c : Characters(source_.substr(begin))) {
      if (!IsNameCharacter(c.code)) break;
      at_ = begin + c.end;
    }
    if (at_ == begin) return Symbol();
    if (at_ - begin > kMaxTemplateNameBytes) {
      return ErrorAtLine(
          Line(), Message("a name is longer than the limit of ", kMaxTemplateNameBytes, " bytes"));
    }
    Emit(Token::Kind::kName, source_.substr(begin, at_ - begin));
    return absl::OkStatus();
  }

  absl::Status Symbol() {
    for (const std::string_view symbol : kSymbols) {
      if (!Take(symbol)) continue;
      if (symbol.find_first_of("([{") == 0) ++brackets_;
      if (symbol.find_first_of(")]}") == 0) --brackets_;
      Emit(Token::Kind::kSymbol, symbol);
      return absl::OkStatus();
    }
    return ErrorAtLine(
        Line(), Message("unexpected character '", EncodeUtf8(CharacterAt(source_, at_).code), "'"));
  }

  void TakeDigits(int base, std::string& digits) {
    const auto is_digit = base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit;
    for (; is_digit(Peek()) || (Peek() == '_' && is_digit(Peek(1))); ++at_) {
      if (Peek() != '_') digits += Peek();
    }
  }

  // Takes a fraction and an exponent. False if there is neither.
  bool TakeFloatTail(std::string& digits) {
    const size_t size = digits.size();
    if (Peek() == '.' && absl::ascii_isdigit(Peek(1))) {
      digits += source_[at_++];
      TakeDigits(10, digits);
    }
    const size_t marks = Peek(1) == '+' || Peek(1) == '-' ? 2 : 1;
    if ((Peek() == 'e' || Peek() == 'E') && absl::ascii_isdigit(Peek(marks))) {
      digits += source_.substr(at_, marks);
      at_ += marks;
      TakeDigits(10, digits);
    }
    return digits.size() > size;
  }

  absl::Status Number() {
    const bool is_index = source_[at_ - 1] == '.';  // As in `pair.0.1`.
    const int base = Take("0x") ? 16 : Take("0o") ? 8 : Take("0b") ? 2 : 10;
    std::string digits;
    TakeDigits(base, digits);
    const bool is_float = base == 10 && !is_index && TakeFloatTail(digits);
    const char* const end = digits.data() + digits.size();
    double real = 0;
    int64_t whole = 0;
    const auto [stop, error] = is_float ? std::from_chars(digits.data(), end, real)
                                        : std::from_chars(digits.data(), end, whole, base);
    if (error != std::errc() || stop != end) {
      return ErrorAtLine(Line(), "the number is malformed or passes the limit of 64 bits");
    }
    Emit(Token::Kind::kLiteral, "", is_float ? Value::Float(real) : Value::Int(whole));
    return absl::OkStatus();
  }

  absl::Status String() {
    const int line = Line();
    const std::string_view quote = source_.substr(at_++, 1);
    std::string bytes;
    while (!Take(quote)) {
      if (at_ >= source_.size()) return ErrorAtLine(line, "the string is not closed");
      if (!Take("\\")) {
        bytes += source_[at_++];
      } else if (const std::optional<std::string> escaped = Escape()) {
        bytes += *escaped;
      } else {
        return ErrorAtLine(Line(), "the string has a malformed escape");
      }
    }
    tokens_.push_back({Token::Kind::kLiteral, line, "", Value::String(bytes)});
    return absl::OkStatus();
  }

  // What the characters after a backslash stand for.
  std::optional<std::string> Escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t i = kLetters.find(Peek()); i != kNowhere) {
      ++at_;
      return std::string(1, kMeanings[i]);
    }
    if (Take("\n")) return "";
    if (Peek() >= '0' && Peek() <= '7') return CodePoint(8, 3);
    if (Take("x")) return CodePoint(16, 2);
    if (Take("u")) return CodePoint(16, 4);
    if (Take("U")) return CodePoint(16, 8);
    return "\\";
  }

  std::optional<std::string> CodePoint(int base, size_t length) {
    const std::string_view digits = source_.substr(at_, length);
    uint32_t code = 0;
    const char* stop =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const auto taken = static_cast<size_t>(stop - digits.data());
    at_ += taken;
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if ((base == 16 && taken < length) || surrogate || code > 0x10FFFF) return std::nullopt;
    return EncodeUtf8(code);
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // `line_` is the line of this offset.
  int line_ = 1;
  int brackets_ = 0;  // Open in the present tag. Inside them, "}}" is two braces.
  std::vector<Token> tokens_;
};

}  // namespace

absl::StatusOr<std::vector<Token>> Lex(std::string_view source) {
  if (source.size() > kMaxTemplateBytes) {
    return InvalidArgument("the source is larger than the limit of ", kMaxTemplateBytes >> 20,
                           " MiB");
  }
  std::string normalized = WithUnixLineEnds(std::string(source));
  if (normalized.ends_with('\n')) normalized.pop_back();
  return Lexer(normalized).Run();
}

absl::Status ErrorAtLine(int line, std::string_view message) {
  return InvalidArgument("line ", line, ": ", message);
}

}  // namespace sluice::jinja
