#include "engine/grammar/grammar_compiler.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "engine/base/sha256.h"
#include "engine/base/status.h"
#include "engine/grammar/effort.h"
#include "engine/grammar/time_limit.h"

namespace sluice {
namespace {

using std::chrono::milliseconds;

// Enough that the kernel, and not a queue, shares the processors among the tasks.
constexpr int kPromptThreads = 32;
constexpr int kBackgroundThreads = 2;
constexpr int kBackgroundNiceness = 10;
constexpr milliseconds kPromptTime{500};  // What a grammar may take before it counts as slow.
constexpr milliseconds kTurn{20};

void Serialize(const Grammar& grammar, std::string& bytes) {
  absl::StrAppend(&bytes, static_cast<int>(grammar.kind), " ", grammar.token, " ",
                  grammar.parts.size(), " ", grammar.text.size(), " ", grammar.text);
  for (const Grammar& part : grammar.parts) Serialize(part, bytes);
}

std::string FingerprintOf(const Grammar& grammar) {
  std::string bytes;
  Serialize(grammar, bytes);
  const auto digest = Sha256(bytes);
  return {digest.begin(), digest.end()};
}

}  // namespace

class GrammarCompiler::Job {
 public:
  size_t bytes() const { return result->ok() ? (**result)->bytes() : 0; }

  // These belong to the one thread that advances it.
  Grammar grammar;
  std::unique_ptr<CompiledGrammar> unfinished;
  std::chrono::nanoseconds spent{};

  std::optional<Result> result;
  std::vector<std::function<void(const Result&)>> waiting;
};

GrammarCompiler::GrammarCompiler(std::string tokenizer_json, int vocab_size, Limits limits)
    : vocab_size_(vocab_size),
      limits_(limits),
      tokenizer_json_(std::move(tokenizer_json)),
      prompt_threads_(kPromptThreads, 0),
      background_threads_(kBackgroundThreads, kBackgroundNiceness) {}

// The tasks of each post to the other.
GrammarCompiler::~GrammarCompiler() {
  prompt_threads_.Stop();
  background_threads_.Stop();
}

std::shared_ptr<GrammarCompiler::Job> GrammarCompiler::Compile(Grammar grammar) {
  const std::string fingerprint = FingerprintOf(grammar);
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<Job> known = jobs_[fingerprint].lock()) {
    const auto place = std::ranges::find(cached_, known);
    if (place != cached_.end()) cached_.splice(cached_.begin(), cached_, place);
    return known;
  }
  std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
  auto job = std::make_shared<Job>();
  job->grammar = std::move(grammar);
  jobs_[fingerprint] = job;
  ++begun_;
  prompt_threads_.Post([this, wanted = std::weak_ptr(job)] { Advance(wanted); });
  return job;
}

void GrammarCompiler::WhenDone(Job& job, std::function<void(const Result&)> task) {
  const std::lock_guard lock(mutex_);
  if (!job.result) return job.waiting.push_back(std::move(task));
  prompt_threads_.Post([task = std::move(task), result = *job.result] { task(result); });
}

GrammarCompiler::Stats GrammarCompiler::stats() const {
  const std::lock_guard lock(mutex_);
  Stats stats = {.begun = begun_, .cached = static_cast<int>(cached_.size())};
  for (const auto& [fingerprint, wanted] : jobs_) {
    const std::shared_ptr<Job> job = wanted.lock();
    if (job != nullptr && !job->result) ++stats.in_progress;
  }
  return stats;
}

// Works for one turn, and then goes to the back of a queue.
void GrammarCompiler::Advance(const std::weak_ptr<Job>& wanted) {
  const std::shared_ptr<Job> job = wanted.lock();
  if (job == nullptr) return;
  std::call_once(vocabulary_loaded_, [&] { vocabulary_ = LoadVocabulary(); });
  TimeLimit limit(limits_.processor_time - job->spent);
  absl::Status status;
  do {
    status = Step(*job);
    if (status.ok() && job->unfinished->done())
      return Finish(job, std::shared_ptr<const CompiledGrammar>(std::move(job->unfinished)));
  } while (status.ok() && limit.spent() < kTurn);
  job->spent += limit.spent();
  if (job->spent > limits_.processor_time) {
    return Finish(job,
                  InvalidArgument("compiling it takes over ", limits_.processor_time.count() / 1e3,
                                  " s. Lower its repetition counts and its limits on lengths."));
  }
  if (!status.ok()) return Finish(job, std::move(status));
  TaskThreads& threads = job->spent < kPromptTime ? prompt_threads_ : background_threads_;
  threads.Post([this, wanted] { Advance(wanted); });
}

absl::Status GrammarCompiler::Step(Job& job) {
  if (job.unfinished != nullptr) {
    RETURN_IF_ERROR(job.unfinished->Step());
    if (job.unfinished->bytes() <= limits_.grammar_bytes) return absl::OkStatus();
    return TooLargeToEnforce(Message("over ", limits_.grammar_bytes, " bytes once compiled"));
  }
  RETURN_IF_ERROR(vocabulary_.status());
  ASSIGN_OR_RETURN(job.unfinished,
                   CompiledGrammar::Begin(std::exchange(job.grammar, {}), *vocabulary_));
  return absl::OkStatus();
}

// A refusal is kept too, since finding it may have taken long.
void GrammarCompiler::Finish(const std::shared_ptr<Job>& job, Result result) {
  job->unfinished.reset();
  std::list<std::shared_ptr<Job>> evicted;  // Freed after the lock, for which the engine may wait.
  const std::lock_guard lock(mutex_);
  job->result = std::move(result);
  for (auto& task : std::exchange(job->waiting, {})) {
    prompt_threads_.Post([task = std::move(task), result = *job->result] { task(result); });
  }
  cached_.push_front(job);
  cached_bytes_ += job->bytes();
  while (cached_bytes_ > limits_.cached_bytes || cached_.size() > limits_.cached_grammars) {
    cached_bytes_ -= cached_.back()->bytes();
    evicted.splice(evicted.end(), cached_, std::prev(cached_.end()));
  }
}

absl::StatusOr<std::shared_ptr<const MatcherVocabulary>> GrammarCompiler::LoadVocabulary() {
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(std::exchange(tokenizer_json_, {})));
  return NewMatcherVocabulary(*tokenizer, vocab_size_);
}

}  // namespace sluice
