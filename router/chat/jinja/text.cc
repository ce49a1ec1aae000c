#include "router/chat/jinja/text.h"

#include <algorithm>
#include <vector>

#include "engine/base/limits.h"

namespace sluice::jinja {
namespace {

auto FirstEndingAfter(const std::vector<MarkedText::Range>& ranges, size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const MarkedText::Range& range) { return range.end <= offset; });
}

}  // namespace

Origin Text::OriginOf(size_t begin, size_t end) const {
  const auto range = FirstEndingAfter(marked_.plain, begin);
  return range != marked_.plain.end() && range->begin < end ? Origin::kRequest : Origin::kTemplate;
}

Text Text::Slice(size_t begin, size_t end) const {
  Text slice;
  slice.Append(*this, begin, end);
  return slice;
}

void Text::Append(std::string_view bytes, Origin origin) {
  if (bytes.empty() || full()) return;
  const size_t begin = size();
  marked_.text.append(bytes.substr(0, kMaxTemplateValueBytes + 1 - begin));
  if (origin == Origin::kTemplate) return;
  if (!marked_.plain.empty() && marked_.plain.back().end == begin) {
    marked_.plain.back().end = size();
  } else {
    marked_.plain.push_back({begin, size()});
  }
}

void Text::Append(const Text& other, size_t begin, size_t end) {
  if (full()) return;
  const auto copy_up_to = [&](size_t stop, Origin origin) {
    if (stop <= begin) return;
    Append(other.bytes().substr(begin, stop - begin), origin);
    begin = stop;
  };
  const std::vector<MarkedText::Range>& plain = other.marked_.plain;
  for (auto range = FirstEndingAfter(plain, begin); range != plain.end() && range->begin < end;
       ++range) {
    copy_up_to(range->begin, Origin::kTemplate);
    copy_up_to(std::min(range->end, end), Origin::kRequest);
  }
  copy_up_to(end, Origin::kTemplate);
}

void Text::AppendRepeated(const Text& other, size_t times) {
  constexpr size_t kBlock = 64;
  if (other.empty()) return;
  if (times > kBlock && other.size() < kBlock) {  // Short texts are slow to add one at a time.
    Text block;
    block.AppendRepeated(other, kBlock);
    AppendRepeated(block, times / kBlock);
    times %= kBlock;
  }
  for (size_t i = 0; i < times && !full(); ++i) Append(other);
}

}  // namespace sluice::jinja
