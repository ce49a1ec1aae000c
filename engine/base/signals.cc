#include "engine/base/signals.h"

#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>

namespace sluice {
namespace {

sigset_t SetOf(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

}  // namespace

void BlockSignals(std::initializer_list<int> signals) {
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t set = SetOf(signals);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

int WaitForSignal(std::initializer_list<int> signals) {
  const sigset_t set = SetOf(signals);
  int signal = 0;
  sigwait(&set, &signal);
  return signal;
}

absl::StatusOr<int> OpenSignalDescriptor(std::initializer_list<int> signals) {
  const sigset_t set = SetOf(signals);
  const int descriptor = signalfd(-1, &set, SFD_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot watch for signals");
  return descriptor;
}

}  // namespace sluice
