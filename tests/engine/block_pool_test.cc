#include "engine/schedule/block_pool.h"

#include <algorithm>
#include <array>
#include <map>

#include "tests/engine/properties.h"

namespace sluice {
namespace {

using test::Pick;

BlockHash HashNumbered(int number) { return ChainHash({}, std::array{number}); }

// The pool as plain lists, checked against the real one at every operation.
class PoolModel {
 public:
  explicit PoolModel(int size) : pool_(size), holders_(size) {}

  void Allocate() {
    const std::optional<BlockId> id = pool_.Allocate();
    RC_ASSERT(id.has_value() == (Unheld() > 0));
    if (!id) return;
    RC_ASSERT(holders_[*id] == 0);
    if (Unheld() == std::ssize(idle_cached_)) {
      RC_ASSERT(*id == idle_cached_.front());
      idle_cached_.erase(idle_cached_.begin());
      std::erase_if(published_, [&](const auto& entry) { return entry.second == *id; });
    }
    RC_ASSERT(!IsPublished(*id));
    holders_[*id] = 1;
  }

  void Publish(BlockId id, int number) {
    if (holders_[id] == 0 || IsPublished(id)) return;
    pool_.Publish(id, HashNumbered(number));
    published_.emplace(number, id);
  }

  void Share(int number) {
    const std::optional<BlockId> id = pool_.Find(HashNumbered(number));
    RC_ASSERT(id.has_value() == published_.contains(number));
    if (!id) return;
    RC_ASSERT(*id == published_[number]);
    pool_.Share(*id);
    ++holders_[*id];
    std::erase(idle_cached_, *id);
  }

  void Release(BlockId id) {
    RC_ASSERT(pool_.IsHeld(id) == (holders_[id] > 0));
    if (holders_[id] == 0) return;
    pool_.Release(id);
    if (--holders_[id] == 0 && IsPublished(id)) idle_cached_.push_back(id);
  }

  void CheckCount() const { RC_ASSERT(pool_.available() == Unheld()); }

 private:
  int Unheld() const { return static_cast<int>(std::ranges::count(holders_, 0)); }
  bool IsPublished(BlockId id) const {
    return std::ranges::any_of(published_, [&](const auto& entry) { return entry.second == id; });
  }

  BlockPool pool_;
  std::vector<int> holders_;
  std::map<int, BlockId> published_;
  std::vector<BlockId> idle_cached_;  // Oldest first.
};

TEST(BlockPoolTest, FollowsASimpleModel) {
  test::CheckProperty(200, [] {
    const int size = Pick(1, 8);
    PoolModel model(size);
    for (int step = 0; step < 200; ++step) {
      const int operation = Pick(0, 5);
      if (operation == 0) model.Allocate();
      if (operation == 1) model.Publish(Pick(0, size - 1), Pick(0, 9));
      if (operation == 2) model.Share(Pick(0, 9));
      if (operation >= 3) model.Release(Pick(0, size - 1));
      model.CheckCount();
    }
  });
}

TEST(BlockPoolTest, AHashCoversTheWeightsAndTheWholePrefix) {
  const std::array x = {1, 2};
  const std::array y = {2, 1};
  const std::array common = {7, 7};
  const BlockHash weights = Sha256("a");
  EXPECT_NE(ChainHash(weights, x), ChainHash(Sha256("b"), x));
  EXPECT_NE(ChainHash(ChainHash(weights, x), common), ChainHash(ChainHash(weights, y), common));
}

}  // namespace
}  // namespace sluice
