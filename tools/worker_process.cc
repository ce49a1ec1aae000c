#include "tools/worker_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/usage_error.h"
#include "worker/options.h"

namespace sluice {
namespace {

// Runs between fork and exec, where only async-signal-safe calls are allowed.
[[noreturn]] void BecomeWorker(pid_t parent, int output, char* const* argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // In a group of its own the worker misses Ctrl-C, so the router ends its streams first. It may
  // still log to the terminal.
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);
  if (getppid() == parent && dup2(output, STDOUT_FILENO) >= 0) {
    // Not every library opens with CLOEXEC, and a client's socket must close with the router's end.
    closefrom(STDERR_FILENO + 1);
    execv(argv[0], argv);
  }
  _exit(127);
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Start(
    std::vector<std::string> arguments) {
  std::error_code ignored;
  std::string program =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("sluice-worker");
  if (access(program.c_str(), X_OK) != 0)
    return absl::ErrnoToStatus(errno, "cannot run " + program);
  std::vector<char*> argv = {program.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  std::array<int, 2> pipe_ends = {};
  if (pipe2(pipe_ends.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0) BecomeWorker(parent, pipe_ends[1], argv.data());
  const int error = errno;
  close(pipe_ends[1]);
  if (pid > 0) return std::unique_ptr<WorkerProcess>(new WorkerProcess(pid, pipe_ends[0]));
  close(pipe_ends[0]);
  return absl::ErrnoToStatus(error, "cannot start " + program);
}

WorkerProcess::~WorkerProcess() {
  Kill();
  if (!ending_) Reap();
  close(output_);
}

void WorkerProcess::Read() {
  std::array<char, 256> buffer = {};
  const ssize_t count = read(output_, buffer.data(), buffer.size());
  if (count == 0) Reap();
  for (ssize_t i = 0; i < count; ++i) {
    if (buffer[i] != '\n') {
      line_ += buffer[i];
    } else if (std::exchange(line_, {}).starts_with(kWorkerReadyPrefix)) {
      ready_ = true;
    }
  }
}

void WorkerProcess::Kill() const {
  if (!ending_) kill(pid_, SIGKILL);
}

void WorkerProcess::Reap() {
  int status = 0;
  waitpid(pid_, &status, 0);
  if (!WIFSIGNALED(status)) {
    refused_flags_ = WEXITSTATUS(status) == kUsageExitCode;
    ending_ = Message("exited with code ", WEXITSTATUS(status));
    return;
  }
  ending_ = Message("was ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)),
                    ")", WTERMSIG(status) == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace sluice
