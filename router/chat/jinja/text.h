#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "engine/base/limits.h"
#include "engine/text/marked_text.h"

namespace sluice::jinja {

// Only bytes of the template may spell a special token.
enum class Origin { kTemplate, kRequest };

// A string that knows where each of its bytes came from.
//
// It stops growing once its weight passes kMaxTemplateValueBytes. Code that builds a Text therefore
// needs no check of its own: the evaluator refuses a full one.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) {
    Append(bytes, origin);
  }

  std::string_view bytes() const { return marked_.text; }
  size_t size() const { return marked_.text.size(); }
  bool empty() const { return marked_.text.empty(); }
  // The bytes that it takes. Where origins alternate, their record takes more than the text.
  size_t weight() const { return size() + marked_.plain.size() * sizeof(MarkedText::Range); }
  bool full() const { return weight() > kMaxTemplateValueBytes; }

  // kRequest if any byte in [begin, end) is from the request.
  Origin OriginOf(size_t begin, size_t end) const;
  Text Slice(size_t begin, size_t end) const;

  void Append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void Append(const Text& other) { Append(other, 0, other.size()); }
  void Append(const Text& other, size_t begin, size_t end);
  void AppendRepeated(const Text& other, size_t times);

  MarkedText Release() && { return std::move(marked_); }

 private:
  MarkedText marked_;
};

}  // namespace sluice::jinja
