#include "router/llama_cpp/settings.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/field_checks.h"
#include "engine/base/limits.h"
#include "engine/base/token.h"
#include "router/generation/request_limits.h"
#include "router/openai/unsupported.h"

namespace sluice::llama_cpp {
namespace {

constexpr float kAny = std::numeric_limits<float>::infinity();

// A number that switches on something that we lack, unless it is in this range.
struct IdleRange {
  const char* name;
  float lowest;
  float highest;
  const char* remedy;
};

constexpr IdleRange kIdleRanges[] = {
    {"typical_p", 1, kAny, "Leave it out or give 1."},
    {"tfs_z", 1, kAny, "Leave it out or give 1."},
    {"top_n_sigma", -kAny, 0, "Leave it out or give -1."},
    {"dynatemp_range", -kAny, 0, "Leave it out or give 0."},
    {"xtc_probability", -kAny, 0, "Leave it out or give 0."},
    {"dry_multiplier", 0, 0, "Leave it out, or use repeat_penalty."},
    {"mirostat", 0, 0, "Leave it out or give 0."},
    {"adaptive_target", -kAny, -std::numeric_limits<float>::min(), "Leave it out or give -1."},
    {"min_keep", -kAny, 1, "Leave it out or give 0."},
    {"n_indent", -kAny, 0, "Leave it out or give 0."},
    {"t_max_predict_ms", -kAny, 0, "Use n_predict, or the header X-Request-Timeout."},
};

constexpr const char* kIdleWhenFalse[] = {"post_sampling_probs", "grammar_lazy"};
constexpr const char* kIdleWhenEmpty[] = {"lora", "image_data", "preserved_tokens"};

void RefuseWhatWeLack(Fields& fields) {
  for (const auto& [name, lowest, highest, remedy] : kIdleRanges) {
    float value = highest;
    fields.Read(name, value);
    if (value < lowest || value > highest) fields.Check(Unsupported(name, remedy));
  }
  for (const char* name : kIdleWhenFalse) {
    bool wanted = false;
    fields.Read(name, wanted);
    if (wanted) fields.Check(Unsupported(name, "Leave it out."));
  }
  for (const char* name : kIdleWhenEmpty) {
    if (!IsEmpty(fields.Find(name))) fields.Check(Unsupported(name, "Leave it out."));
  }
}

void ReadInRange(Fields& fields, const char* name, int lowest, int highest, int& target) {
  if (fields.Find(name) == nullptr) return;
  fields.Read(name, target);
  fields.Check(CheckRange(name, target, lowest, highest));
}

// A sampler that `samplers` leaves out is off. Other samplers in it are idle, or have been refused.
void ApplySamplerList(Fields& fields, Settings& settings) {
  if (fields.Find("samplers") == nullptr) return;
  std::vector<std::string> listed;
  fields.Read("samplers", listed);
  const std::vector<std::string> order = {"top_k", "top_p", "min_p", "temperature"};
  const auto place = [&](const std::string& name) { return std::ranges::find(order, name); };
  std::erase_if(listed, [&](const std::string& name) { return place(name) == order.end(); });
  if (std::ranges::adjacent_find(listed, std::ranges::greater_equal(), place) != listed.end()) {
    fields.Check(InvalidArgument(
        "samplers must keep the order top_k, top_p, min_p, temperature, with each at most once."));
  }
  const auto off = [&](const char* name) { return std::ranges::count(listed, name) == 0; };
  if (off("top_k")) settings.top_k = 0;
  if (off("top_p")) settings.top_p = 1;
  if (off("min_p")) settings.min_p = 0;
  if (off("temperature")) settings.temperature = 1;
}

// Our penalties have no window. llama.cpp's default one must pass all the same, or no request that
// has a penalty and leaves the window out could be served.
void ApplyPenaltyWindow(Fields& fields, int max_model_len, Settings& settings) {
  const int window = settings.repeat_last_n;
  if (window == 0) {
    settings.repeat_penalty = 1;
    settings.presence_penalty = settings.frequency_penalty = 0;
  }
  const bool penalized = settings.repeat_penalty != 1 || settings.presence_penalty != 0 ||
                         settings.frequency_penalty != 0;
  if (penalized && window > 0 && window < max_model_len &&
      window != Settings::kUsualPenaltyWindow) {
    fields.Check(InvalidArgument("repeat_last_n of ", window,
                                 " is not supported, since penalties cover the whole context. "
                                 "Leave it out, or give -1 for that or 0 for no penalties."));
  }
}

void ReadSampling(Fields& fields, Settings& settings) {
  fields.Read("seed", settings.seed);
  if (settings.seed == UINT64_MAX) settings.seed = Settings::kRandomSeed;
  fields.Read("temperature", settings.temperature);
  settings.temperature = std::max(settings.temperature, 0.0F);
  fields.Read("top_k", settings.top_k);
  settings.top_k = std::max(settings.top_k, 0);
  fields.Read("top_p", settings.top_p);
  fields.Read("min_p", settings.min_p);
  ApplySamplerList(fields, settings);

  ReadInRange(fields, "repeat_last_n", -1, INT32_MAX, settings.repeat_last_n);
  fields.Read("repeat_penalty", settings.repeat_penalty);
  if (settings.repeat_penalty < 0.01F || settings.repeat_penalty > 100) {
    fields.Check(InvalidArgument("repeat_penalty must be from 0.01 to 100, but is ",
                                 settings.repeat_penalty, "."));
  }
  fields.Read("presence_penalty", settings.presence_penalty);
  fields.Read("frequency_penalty", settings.frequency_penalty);
}

}  // namespace

Settings DefaultSettings(const ServedModel& model) {
  const SamplingParams& own = model.default_sampling;
  const SamplingParams unset;
  Settings settings = {.repeat_penalty = own.repetition_penalty};
  if (own.temperature != unset.temperature) settings.temperature = own.temperature;
  if (own.top_k != unset.top_k) settings.top_k = own.top_k;
  if (own.top_p != unset.top_p) settings.top_p = own.top_p;
  if (own.min_p != unset.min_p) settings.min_p = own.min_p;
  return settings;
}

// Of two names for one field, llama.cpp's own comes last and wins.
Settings ReadSettings(Fields& fields, const ServedModel& model) {
  Settings settings = DefaultSettings(model);
  RefuseWhatWeLack(fields);
  ReadSampling(fields, settings);
  ApplyPenaltyWindow(fields, model.max_model_len, settings);
  for (const char* name : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    ReadInRange(fields, name, -2, INT32_MAX, settings.n_predict);  // -2 fills the context, too.
  }
  for (const char* name : {"n", "n_cmpl"}) {
    ReadInRange(fields, name, 1, kMaxChoicesPerPrompt, settings.n_cmpl);
  }
  for (const char* name : {"logprobs", "n_probs"}) {
    ReadInRange(fields, name, 0, kMaxTopLogprobs, settings.n_probs);
  }
  fields.ReadOneOrMore("stop", settings.stop);
  fields.Read("ignore_eos", settings.ignore_eos);
  fields.Read("stream", settings.stream);
  fields.Read("cache_prompt", settings.cache_prompt);
  fields.Read("return_tokens", settings.return_tokens);
  fields.Read("response_fields", settings.response_fields);
  size_t bytes = 0;
  for (const std::string& name : settings.response_fields) bytes += name.size() + 1;
  fields.Check(CheckCount("response_fields", bytes, "bytes", kMaxResponseFieldBytes));
  return settings;
}

Json SettingsJson(const Settings& settings) {
  return {{"seed", settings.seed},
          {"temperature", settings.temperature},
          {"top_k", settings.top_k},
          {"top_p", settings.top_p},
          {"min_p", settings.min_p},
          {"repeat_last_n", settings.repeat_last_n == 0 ? 0 : -1},
          {"repeat_penalty", settings.repeat_penalty},
          {"presence_penalty", settings.presence_penalty},
          {"frequency_penalty", settings.frequency_penalty},
          {"stop", settings.stop},
          {"max_tokens", settings.n_predict},
          {"n_predict", settings.n_predict},
          {"ignore_eos", settings.ignore_eos},
          {"stream", settings.stream},
          {"n_probs", settings.n_probs}};
}

}  // namespace sluice::llama_cpp
