#include "engine/checkpoint/pickle.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "engine/base/limits.h"

namespace sluice {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// As Python's pickletools names them.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Unpickler {
 public:
  Unpickler(FileCursor& cursor, bool (*is_known)(const std::string&),
            std::deque<PickleValue>& values)
      : cursor_(cursor), is_known_(is_known), values_(values) {}

  absl::StatusOr<const PickleValue*> Run() {
    for (int i = 0; i < kMaxPickleOpcodes; ++i) {
      ASSIGN_OR_RETURN(const Opcode opcode, cursor_.Read<Opcode>());
      RETURN_IF_ERROR(Step(opcode));
      if (opcode == Opcode::kStop) return stack_.back();
    }
    return cursor_.file().PastLimit("holds a pickle of too many opcodes", kMaxPickleOpcodes);
  }

 private:
  using Items = std::vector<const PickleValue*>;

  absl::Status Step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kStop:
        return stack_.empty() ? Damaged() : absl::OkStatus();
      case Opcode::kProto:
        return cursor_.Read<uint8_t>().status();
      case Opcode::kFrame:
        return cursor_.Read<uint64_t>().status();
      case Opcode::kMark:
        marks_.push_back(stack_.size());
        return absl::OkStatus();
      case Opcode::kBinFloat:
        RETURN_IF_ERROR(cursor_.Read<double>().status());
        return Push({});
      case Opcode::kNone:
        return Push({});
      case Opcode::kNewFalse:
      case Opcode::kNewTrue:
        return Push({.kind = Kind::kInteger, .integer = opcode == Opcode::kNewTrue ? 1 : 0});
      case Opcode::kBinInt1:
        return PushInteger<uint8_t>();
      case Opcode::kBinInt2:
        return PushInteger<uint16_t>();
      case Opcode::kBinInt:
        return PushInteger<int32_t>();
      case Opcode::kLong1:
        return PushLong();
      case Opcode::kShortBinUnicode:
        return PushString<uint8_t>();
      case Opcode::kBinUnicode:
        return PushString<uint32_t>();
      case Opcode::kEmptyDict:
        return Push({.kind = Kind::kDictionary});
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple:
        return Push({.kind = Kind::kSequence});
      case Opcode::kTuple1:
        return Wrap(Kind::kSequence, Pop(1));
      case Opcode::kTuple2:
        return Wrap(Kind::kSequence, Pop(2));
      case Opcode::kTuple3:
        return Wrap(Kind::kSequence, Pop(3));
      case Opcode::kTuple:
        return Wrap(Kind::kSequence, PopToMark());
      case Opcode::kBinPersId:
        return Wrap(Kind::kPersistentId, Pop(1));
      case Opcode::kAppend:
        return Extend(Kind::kSequence, Pop(1));
      case Opcode::kAppends:
        return Extend(Kind::kSequence, PopToMark());
      case Opcode::kSetItem:
        return Extend(Kind::kDictionary, Pop(2));
      case Opcode::kSetItems:
        return Extend(Kind::kDictionary, PopToMark());
      case Opcode::kBinPut:
        return Remember(cursor_.Read<uint8_t>());
      case Opcode::kLongBinPut:
        return Remember(cursor_.Read<uint32_t>());
      case Opcode::kMemoize:
        return Remember(memo_.size());
      case Opcode::kBinGet:
        return Recall(cursor_.Read<uint8_t>());
      case Opcode::kLongBinGet:
        return Recall(cursor_.Read<uint32_t>());
      case Opcode::kGlobal:
        return ReadGlobal();
      case Opcode::kStackGlobal: {
        ASSIGN_OR_RETURN(const Items names, Pop(2));
        return PushGlobal(names[0]->text, names[1]->text);
      }
      case Opcode::kReduce:
        return RecordCall();
      case Opcode::kBuild:  // An object's attributes, such as a state dict's _metadata.
        return Pop(1).status();
    }
    return Refuse(Message("uses pickle opcode ", static_cast<int>(opcode)));
  }

  absl::Status Damaged() const { return cursor_.file().Damaged("holds a damaged pickle"); }

  absl::Status LongString() const {
    return cursor_.file().PastLimit("holds a pickled string of too many bytes",
                                    kMaxPickleStringBytes);
  }

  absl::Status Refuse(const std::string& what) const {
    return absl::UnimplementedError(
        Message(cursor_.file().path().string(), " ", what, ", which no plain tensor needs. ",
                "Only a dictionary of tensors is read, and nothing in it is run."));
  }

  absl::Status Push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status PushInteger() {
    ASSIGN_OR_RETURN(const T value, cursor_.Read<T>());
    return Push({.kind = Kind::kInteger, .integer = value});
  }

  absl::Status PushLong() {
    ASSIGN_OR_RETURN(const uint8_t size, cursor_.Read<uint8_t>());
    ASSIGN_OR_RETURN(const std::string bytes, cursor_.Bytes(size));
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(value)));
    return Push({.kind = Kind::kInteger, .integer = value});
  }

  template <typename Length>
  absl::Status PushString() {
    ASSIGN_OR_RETURN(const uint64_t size, cursor_.Read<Length>());
    if (size > kMaxPickleStringBytes) return LongString();
    ASSIGN_OR_RETURN(std::string text, cursor_.Bytes(size));
    return Push({.kind = Kind::kString, .text = std::move(text)});
  }

  absl::StatusOr<std::string> ReadLine() {
    for (std::string line; line.size() <= kMaxPickleStringBytes;) {
      ASSIGN_OR_RETURN(const char c, cursor_.Read<char>());
      if (c == '\n') return line;
      line += c;
    }
    return LongString();
  }

  absl::Status ReadGlobal() {
    ASSIGN_OR_RETURN(const std::string module, ReadLine());
    ASSIGN_OR_RETURN(const std::string name, ReadLine());
    return PushGlobal(module, name);
  }

  absl::Status PushGlobal(const std::string& module, const std::string& name) {
    const std::string global = module + "." + name;
    if (global != kOrderedDict && !is_known_(global)) return Refuse("refers to " + global);
    return Push({.kind = Kind::kGlobal, .text = global});
  }

  absl::Status RecordCall() {
    ASSIGN_OR_RETURN(const Items call, Pop(2));
    if (call[0]->kind != Kind::kGlobal || call[1]->kind != Kind::kSequence) return Damaged();
    if (call[0]->text == kOrderedDict) return Push({.kind = Kind::kDictionary});
    return Push({.kind = Kind::kCall, .text = call[0]->text, .items = {call[1]}});
  }

  absl::StatusOr<Items> Pop(size_t count) {
    if (count > stack_.size()) return Damaged();
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  absl::StatusOr<Items> PopToMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) return Damaged();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return Pop(count);
  }

  absl::Status Wrap(Kind kind, absl::StatusOr<Items> items) {
    RETURN_IF_ERROR(items.status());
    return Push({.kind = kind, .items = *std::move(items)});
  }

  absl::Status Extend(Kind kind, const absl::StatusOr<Items>& items) {
    RETURN_IF_ERROR(items.status());
    if (stack_.empty() || stack_.back()->kind != kind) return Damaged();
    if (kind == Kind::kDictionary && items->size() % 2 != 0) return Damaged();
    Items& all = stack_.back()->items;
    all.insert(all.end(), items->begin(), items->end());
    return absl::OkStatus();
  }

  absl::Status Remember(const absl::StatusOr<uint64_t>& key) {
    RETURN_IF_ERROR(key.status());
    if (stack_.empty()) return Damaged();
    memo_[*key] = stack_.back();
    return absl::OkStatus();
  }

  absl::Status Recall(const absl::StatusOr<uint64_t>& key) {
    RETURN_IF_ERROR(key.status());
    const auto found = memo_.find(*key);
    if (found == memo_.end()) return Damaged();
    stack_.push_back(found->second);
    return absl::OkStatus();
  }

  FileCursor& cursor_;
  bool (*is_known_)(const std::string&);
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

absl::StatusOr<Pickle> Pickle::Read(FileCursor& cursor, bool (*is_known)(const std::string&)) {
  Pickle pickle;
  ASSIGN_OR_RETURN(pickle.root_, Unpickler(cursor, is_known, pickle.values_).Run());
  return pickle;
}

}  // namespace sluice
