#include "engine/hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/files.h"
#include "engine/base/log.h"

namespace sluice::hub {
namespace {

constexpr std::chrono::milliseconds kBarInterval(250);
constexpr std::chrono::milliseconds kLineInterval(10'000);
constexpr size_t kBarWidth = 20;

size_t TerminalWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Leaves the cursor at the line's start, so that a log line covers the bar instead of joining it.
void DrawLine(const std::string& text) {
  std::cerr << "\x1b[K" + text.substr(0, TerminalWidth() - 1) + "\r";
}

}  // namespace

Progress::Progress(std::string name, uint64_t done, uint64_t total, bool visible)
    : name_(std::move(name)),
      total_(total),
      visible_(visible),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      shown_bytes_(done) {
  if (!visible_) return;
  LogInfo("downloading ", name_, " (", FormatBytes(total), ")",
          done == 0 ? "" : ", resuming after " + FormatBytes(done));
}

Progress::~Progress() {
  if (visible_ && on_terminal_) DrawLine("");
}

void Progress::Update(uint64_t done) {
  const std::chrono::duration<double> elapsed = Clock::now() - shown_time_;
  if (!visible_ || elapsed < (on_terminal_ ? kBarInterval : kLineInterval)) return;
  const double share = static_cast<double>(done) / total_;
  const auto rate = static_cast<uint64_t>((done - std::min(done, shown_bytes_)) / elapsed.count());
  const std::string figures =
      absl::StrFormat("%3.0f%% of %s, %s/s", 100 * share, FormatBytes(total_), FormatBytes(rate));
  if (on_terminal_) {
    std::string bar(static_cast<size_t>(share * kBarWidth), '#');
    bar.resize(kBarWidth, '.');
    DrawLine(Message("[", bar, "] ", figures));
  } else {
    LogInfo(name_, ": ", figures);
  }
  shown_bytes_ = done;
  shown_time_ = Clock::now();
}

}  // namespace sluice::hub
