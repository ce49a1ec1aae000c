#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sluice {

// A sluice-worker child, from the folder of this program. It cannot outlive the object, nor the
// thread that started it, even if this process is killed.
class WorkerProcess {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Start(std::vector<std::string> arguments);

  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Becomes readable at each heartbeat, and when the worker is ready or has ended. Then call Read.
  int output() const { return output_; }
  void Read();

  // Does not wait: Read finds that it has ended.
  void Kill() const;

  // Whether it has loaded its model.
  bool ready() const { return ready_; }
  // Whether it has ended because its flags are wrong.
  bool refused_flags() const { return refused_flags_; }
  // How it ended, once it has: "exited with code 1".
  const std::optional<std::string>& ending() const { return ending_; }

 private:
  WorkerProcess(pid_t pid, int output) : pid_(pid), output_(output) {}

  void Reap();

  const pid_t pid_;
  const int output_;
  std::string line_;  // What it has printed since the last newline.
  bool ready_ = false;
  bool refused_flags_ = false;
  std::optional<std::string> ending_;
};

}  // namespace sluice
