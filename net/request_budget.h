#pragma once

#include <atomic>
#include <cstddef>

#include "absl/status/status.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {

// Bounds the bytes of all the requests that a server holds. It outlives its shares. Thread-safe.
class RequestBudget {
 public:
  // One request's bytes, which count while it lives.
  class Share {
   public:
    explicit Share(RequestBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= bytes_; }

    // ResourceExhausted if there is no room.
    absl::Status GrowTo(size_t bytes) {
      if (bytes <= kMaxUncountedRequestBytes || bytes <= bytes_) return absl::OkStatus();
      const size_t more = bytes - bytes_;
      for (size_t used = budget_.used_; used + more <= kMaxRequestBytesInAll;) {
        if (!budget_.used_.compare_exchange_weak(used, used + more)) continue;
        bytes_ = bytes;
        return absl::OkStatus();
      }
      return absl::ResourceExhaustedError(Message("The server's large requests fill its limit of ",
                                                  FormatBytes(kMaxRequestBytesInAll),
                                                  " for all together. Try again."));
    }

   private:
    RequestBudget& budget_;
    size_t bytes_ = 0;
  };

 private:
  std::atomic<size_t> used_ = 0;
};

}  // namespace sluice
