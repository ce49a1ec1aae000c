#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "engine/base/token.h"

namespace sluice {

struct Request;

// Limits the tokens of one sequence, as a grammar does. It follows `request.output`, which only
// grows, so preemption and resuming need nothing of it. The engine makes one call at a time.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // `wake` may be called from any thread.
  virtual void Attach(std::function<void()> wake) = 0;

  // Whether Mask would be quick. If not, the work goes on elsewhere and `wake` follows; the
  // sequence sits out the steps until then.
  virtual bool Prepare(const Request& request) = 0;

  // The tokens that may come next, stop ids included, as in SampleTask::allowed. Valid until the
  // next call.
  virtual std::span<const uint32_t> Mask(const Request& request) = 0;

  // Whether MaskAfter is worth calling. A sequence gets drafts only while it is.
  virtual bool LooksAhead() const { return false; }

  // What Mask would give with `draft` added to the output, which is not empty. It changes no later
  // result. Empty if the draft is not allowed, or if the work would be slow. Valid as Mask's is.
  virtual std::span<const uint32_t> MaskAfter(const Request& /*request*/,
                                              std::span<const TokenId> /*draft*/) {
    return {};
  }

  // Not OK if the last result of Mask allowed nothing.
  virtual absl::Status status() const = 0;
};

}  // namespace sluice
