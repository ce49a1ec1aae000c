#include "router/chat/jinja/value.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/hash/hash.h"
#include "absl/strings/string_view.h"
#include "engine/base/status.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kLargestUnindexedDict = 8;
constexpr size_t kLongestQuotedName = 100;

struct SequenceData {
  Items items;
  Extent extent;
};

// Searching a dict costs one step, so there must be no way to write many keys with one hash.
template <typename T>
size_t Mix(size_t seed, T part) {
  return absl::Hash<std::pair<size_t, T>>()({seed, part});
}

size_t HashOfFloat(double number) {
  thread_local size_t nans = 0;
  if (std::isnan(number)) return Mix(0, ++nans);  // It equals nothing, so any hash will do.
  const bool whole = number == std::trunc(number) && number >= -0x1p63 && number < 0x1p63;
  return whole ? Mix(0, static_cast<int64_t>(number)) : Mix(1, number);
}

size_t Hash(const Value& value) {
  if (value.is_integral()) return Mix(0, value.integer());
  if (value.is_number()) return HashOfFloat(value.number());
  size_t hash = Mix(2, value.kind());
  if (value.is_string()) {
    const std::string_view bytes = value.bytes();
    return Mix(hash, absl::string_view(bytes.data(), bytes.size()));
  }
  if (value.is_object()) return Mix(hash, &value.object());
  if (value.has_items()) {
    for (const Value& item : value.items()) hash = Mix(hash, Hash(item));
  }
  return hash;
}

bool SameEntries(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::ranges::all_of(a.entries(), [&](const Dict::Entry& entry) {
           const Value* other = b.Find(entry.first);
           return other != nullptr && *other == entry.second;
         });
}

}  // namespace

void Extent::Include(const Value& item) {
  const Extent inner = item.extent();
  bytes += sizeof(Value) + inner.bytes;
  depth = std::max(depth, inner.depth + 1);
}

Value Value::Missing(const Value& name) {
  return {Kind::kUndefined, 0, name.is_string() ? name.data_ : nullptr};
}

Value Value::None() { return {Kind::kNone, 0}; }
Value Value::Bool(bool value) { return {Kind::kBool, value ? 1 : 0}; }
Value Value::Int(int64_t value) { return {Kind::kInt, value}; }
Value Value::Float(double value) { return {Kind::kFloat, std::bit_cast<int64_t>(value)}; }

Value Value::Unsigned(uint64_t value) {
  if (value <= std::numeric_limits<int64_t>::max()) return Int(static_cast<int64_t>(value));
  Value large = Float(static_cast<double>(value));
  large.data_ = std::make_shared<Text>(std::to_string(value));
  return large;
}

Value Value::String(Text text) {
  return {Kind::kString, 0, std::make_shared<Text>(std::move(text))};
}

Value Value::String(std::string_view bytes, Origin origin) { return String(Text(bytes, origin)); }

Value Value::Sequence(Kind kind, Items items) {
  auto data = std::make_shared<SequenceData>();
  for (const Value& item : items) data->extent.Include(item);
  data->items = std::move(items);
  return {kind, 0, std::move(data)};
}

Value Value::Mapping(Dict dict) {
  return {Kind::kDict, 0, std::make_shared<Dict>(std::move(dict))};
}

Value Value::Reference(Object& object) {
  return {Kind::kObject, 0, std::shared_ptr<void>(std::shared_ptr<void>(), &object)};
}

double Value::number() const {
  return kind_ == Kind::kFloat ? std::bit_cast<double>(integer_) : static_cast<double>(integer_);
}

const Items& Value::items() const { return static_cast<const SequenceData*>(data_.get())->items; }

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (has_items()) return kind_ == Kind::kGenerator || !items().empty();
  if (is_dict()) return dict().size() > 0;
  return is_object();
}

Extent Value::extent() const {
  if (is_string()) return {.bytes = text().weight()};
  if (has_items()) return static_cast<const SequenceData*>(data_.get())->extent;
  return is_dict() ? dict().extent() : Extent();
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {
      "Undefined", "NoneType", "bool", "int", "float", "str", "list", "tuple", "generator", "dict"};
  return is_object() ? object().type_name() : kNames[static_cast<size_t>(kind_)];
}

absl::Status Value::Unsupported(std::string_view complaint) const {
  if (!is_undefined()) return InvalidArgument("'", type_name(), "' object ", complaint);
  if (data_ == nullptr) return InvalidArgument("an undefined value was used");
  const size_t end = OffsetOfCharacter(bytes(), kLongestQuotedName);
  return InvalidArgument("'", bytes().substr(0, end), "' is undefined");
}

bool operator==(const Value& a, const Value& b) {
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_string()) return a.bytes() == b.bytes();
  if (a.has_items()) return a.items() == b.items();
  if (a.is_dict()) return SameEntries(a.dict(), b.dict());
  return !a.is_object() || &a.object() == &b.object();
}

absl::Status CheckHashable(const Value& key) {
  if (key.kind() == Value::Kind::kTuple) {
    for (const Value& item : key.items()) RETURN_IF_ERROR(CheckHashable(item));
  } else if (key.has_items() || key.is_dict()) {
    return key.Unsupported("cannot be a key");
  }
  return absl::OkStatus();
}

size_t Dict::IndexOf(const Value& key) const {
  if (index_.empty()) {
    size_t i = 0;
    while (i < size() && entries_[i].first != key) ++i;
    return i;
  }
  for (auto [match, end] = index_.equal_range(Hash(key)); match != end; ++match) {
    if (entries_[match->second].first == key) return match->second;
  }
  return size();
}

const Value* Dict::Find(const Value& key) const {
  const size_t i = IndexOf(key);
  return i < size() ? &entries_[i].second : nullptr;
}

void Dict::Set(Value key, Value value) {
  extent_.Include(value);
  if (const size_t i = IndexOf(key); i < size()) {
    extent_.bytes -= sizeof(Value) + entries_[i].second.extent().bytes;
    entries_[i].second = std::move(value);
    return;
  }
  extent_.Include(key);
  entries_.emplace_back(std::move(key), std::move(value));
  if (size() <= kLargestUnindexedDict) return;
  for (size_t i = index_.size(); i < size(); ++i) index_.emplace(Hash(entries_[i].first), i);
}

}  // namespace sluice::jinja
