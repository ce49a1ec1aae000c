#include "engine/grammar/time_limit.h"

#include <ctime>
#include <stdexcept>
#include <utility>

#include "engine/grammar/task_threads.h"

namespace sluice {
namespace {

thread_local TimeLimit* current = nullptr;

// Changes every few milliseconds. Unlike a thread's own clock, it is read without a system call.
int64_t Tick() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

TimeLimit::TimeLimit(std::chrono::nanoseconds time)
    : time_(time), start_(ThreadTime()), tick_(Tick()) {
  current = this;
}

TimeLimit::~TimeLimit() { current = nullptr; }

std::chrono::nanoseconds TimeLimit::spent() const { return ThreadTime() - start_; }

void TimeLimit::Watch() {
  const int64_t tick = Tick();
  if (std::exchange(tick_, tick) != tick && spent() > time_) {
    throw std::runtime_error("its time is up");
  }
}

// XGrammar has no way to be interrupted, so the linker sends its calls of EarleyParser::Advance
// through here. See CMakeLists.txt.
bool Advance(void* parser, uint8_t byte, bool debug) asm("__real_" XGRAMMAR_ADVANCE);
bool WatchAndAdvance(void* parser, uint8_t byte, bool debug) asm("__wrap_" XGRAMMAR_ADVANCE);

bool WatchAndAdvance(void* parser, uint8_t byte, bool debug) {
  if (current != nullptr) current->Watch();
  return Advance(parser, byte, debug);
}

}  // namespace sluice
