#include "engine/text/tokenizer_json_reader.h"

#include <string>
#include <utility>
#include <vector>

#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

class Reader final : public nlohmann::json_sax<Json> {
 public:
  explicit Reader(BpeSpec& model) : model_(model) {}

  absl::StatusOr<Json> Read(std::string_view text) && {
    if (!Json::sax_parse(text, this)) return error_;
    return std::move(root_);
  }

  bool null() override { return Scalar(nullptr); }
  bool boolean(bool value) override { return Scalar(value); }
  bool number_integer(number_integer_t value) override { return Scalar(value); }
  bool number_float(number_float_t value, const string_t&) override { return Scalar(value); }
  bool binary(binary_t&) override { return Scalar(nullptr); }

  bool number_unsigned(number_unsigned_t value) override {
    if (place_ != Place::kVocab || value > kMaxTokenId) return Scalar(value);
    model_.ids.push_back(static_cast<TokenId>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (place_ == Place::kMerges) return AddSpacedMerge(value);
    if (place_ != Place::kMergePair) return Scalar(value);
    model_.merges.Add(value);
    return true;
  }

  bool key(string_t& name) override {
    if (place_ == Place::kVocab) {
      model_.spellings.Add(name);
    } else {
      key_ = name;
    }
    return true;
  }

  bool start_object(size_t) override {
    return AtModelMember("vocab") ? Enter(Place::kVocab) : Open(Json::object());
  }
  bool end_object() override { return Close(); }

  bool start_array(size_t) override {
    if (place_ == Place::kMerges) return Enter(Place::kMergePair);
    return AtModelMember("merges") ? Enter(Place::kMerges) : Open(Json::array());
  }

  bool end_array() override {
    if (place_ != Place::kMergePair) return Close();
    if (model_.merges.size() != 2 * (merge_count_ + 1)) return FailInTable();
    ++merge_count_;
    return Enter(Place::kMerges);
  }

  bool parse_error(size_t offset, const std::string&, const Json::exception&) override {
    error_ = InvalidArgument("not valid JSON at byte ", offset,
                             ". If the file is cut or damaged, download it again");
    return false;
  }

 private:
  enum class Place { kTree, kVocab, kMerges, kMergePair };

  bool AtModelMember(std::string_view name) const {
    return place_ == Place::kTree && open_.size() == 2 && section_ == "model" && key_ == name;
  }

  bool Enter(Place place) {
    place_ = place;
    return true;
  }

  bool AddSpacedMerge(std::string_view merge) {
    if (merge.starts_with("#version")) return true;
    const size_t space = merge.find(' ');
    if (space == merge.npos || space != merge.rfind(' ')) return FailInTable();
    model_.merges.Add(merge.substr(0, space));
    model_.merges.Add(merge.substr(space + 1));
    ++merge_count_;
    return true;
  }

  bool Scalar(Json value) {
    if (place_ != Place::kTree) return FailInTable();
    Insert(std::move(value));
    return true;
  }

  bool Open(Json container) {
    if (place_ != Place::kTree) return FailInTable();
    if (open_.size() == kMaxJsonDepth) {
      error_ = InvalidArgument("JSON is nested more than ", kMaxJsonDepth, " levels deep");
      return false;
    }
    if (open_.size() == 1) section_ = key_;
    open_.push_back(&Insert(std::move(container)));
    return true;
  }

  bool Close() {
    if (place_ == Place::kTree) open_.pop_back();
    return Enter(Place::kTree);
  }

  Json& Insert(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    if (open_.back()->is_array()) return open_.back()->emplace_back(std::move(value));
    // Appended directly, since operator[] would search all the earlier keys.
    return open_.back()->get_ref<Json::object_t&>().emplace_back(key_, std::move(value)).second;
  }

  bool FailInTable() {
    error_ = place_ == Place::kVocab
                 ? InvalidArgument("model.vocab: the id of \"", model_.spellings[model_.ids.size()],
                                   "\" must be a whole number from 0 to ", kMaxTokenId)
                 : InvalidArgument("model.merges[", merge_count_,
                                   R"(] must be two tokens, as "a b" or ["a", "b"])");
    return false;
  }

  BpeSpec& model_;
  size_t merge_count_ = 0;
  Place place_ = Place::kTree;
  Json root_;
  std::vector<Json*> open_;  // The containers not yet closed, outermost first.
  std::string section_;      // The key of open_[1].
  std::string key_;
  absl::Status error_;
};

}  // namespace

absl::StatusOr<Json> ReadTokenizerJson(std::string_view text, BpeSpec& model) {
  return Reader(model).Read(text);
}

}  // namespace sluice
