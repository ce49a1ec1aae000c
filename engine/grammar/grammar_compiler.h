#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/base/limits.h"
#include "engine/grammar/matcher.h"
#include "engine/grammar/task_threads.h"

namespace sluice {

// Compiles grammars for one model on threads of its own, and keeps those used last. Equal grammars
// are compiled once, and one that proves slow goes on at a low priority. Thread-safe.
class GrammarCompiler {
 public:
  struct Limits {
    size_t cached_bytes = size_t{512} << 20;
    size_t cached_grammars = 1024;
    // For one grammar.
    std::chrono::milliseconds processor_time = kLongestGrammarCompile;
    size_t grammar_bytes = kMaxCompiledGrammarBytes;
    std::chrono::milliseconds mask_time = kLongestMask;
  };

  struct Stats {
    int64_t begun = 0;
    int in_progress = 0;
    int cached = 0;
  };

  using Result = absl::StatusOr<std::shared_ptr<const CompiledGrammar>>;
  // A compilation is given up when nobody holds its Job.
  class Job;

  // The tokenizer is loaded when the first grammar comes.
  GrammarCompiler(std::string tokenizer_json, int vocab_size, Limits limits);
  ~GrammarCompiler();

  std::shared_ptr<Job> Compile(Grammar grammar);

  // Runs `task` on one of the compiler's threads once `job` has its result.
  void WhenDone(Job& job, std::function<void(const Result&)> task);

  Stats stats() const;
  const Limits& limits() const { return limits_; }
  // Enough for a bit for each of the model's tokens.
  int mask_words() const { return (vocab_size_ + 31) / 32; }

 private:
  void Advance(const std::weak_ptr<Job>& wanted);
  absl::Status Step(Job& job);
  void Finish(const std::shared_ptr<Job>& job, Result result);
  absl::StatusOr<std::shared_ptr<const MatcherVocabulary>> LoadVocabulary();

  const int vocab_size_;
  const Limits limits_;

  std::once_flag vocabulary_loaded_;
  std::string tokenizer_json_;
  absl::StatusOr<std::shared_ptr<const MatcherVocabulary>> vocabulary_;

  mutable std::mutex mutex_;                        // Guards these, and each job's result.
  std::map<std::string, std::weak_ptr<Job>> jobs_;  // By fingerprint.
  std::list<std::shared_ptr<Job>> cached_;          // The last used first.
  size_t cached_bytes_ = 0;
  int64_t begun_ = 0;

  TaskThreads prompt_threads_;
  TaskThreads background_threads_;
};

}  // namespace sluice
