#include "router/llama_cpp/completion_request.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/random_bits.h"
#include "router/llama_cpp/prompts.h"
#include "router/openai/answer_options.h"
#include "router/openai/logit_bias.h"

namespace sluice::llama_cpp {
namespace {

using Biases = std::map<TokenId, double>;

constexpr double kBan = -HUGE_VAL;

// Each token of a text gets its bias. llama.cpp's ignore_eos bans those tokens.
absl::Status SetBiases(const Json* given, const ServedModel& model, GenerationRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<BiasEntry> entries, ReadLogitBias(given));
  Biases biases;
  for (const auto& [tokens, amount] : entries) {
    std::vector<TokenId> ids;
    if (const auto* text = std::get_if<std::string>(&tokens)) {
      ASSIGN_OR_RETURN(ids, EncodePieces(*text, "logit_bias", model, {.parse_special = false}));
    } else {
      ids = {std::get<TokenId>(tokens)};
    }
    for (const TokenId id : ids) biases[id] += amount.value_or(kBan);
  }
  if (request.ignore_eos) {
    for (const TokenId id : model.eos_token_ids) biases[id] = kBan;
  }
  for (const auto& [id, bias] : biases) {
    request.logit_bias.emplace_back(id, std::clamp(bias, -kStrongestBias, kStrongestBias));
  }
  return absl::OkStatus();
}

// llama.cpp applies min_p before the temperature, and we after it. This keeps the same tokens.
float MinPAfterTemperature(const Settings& settings) {
  const bool convertible = settings.temperature > 0 && settings.min_p > 0 && settings.min_p < 1;
  return convertible ? std::pow(settings.min_p, 1 / settings.temperature) : settings.min_p;
}

GenerationRequest RequestFor(const Settings& settings, int max_model_len) {
  GenerationRequest request;
  request.stream = settings.stream;
  request.max_tokens = settings.n_predict >= 0 ? settings.n_predict : max_model_len;
  request.clamp_max_tokens = true;
  request.n = settings.n_cmpl;
  if (settings.seed != Settings::kRandomSeed) request.seed = settings.seed;
  request.temperature = settings.temperature;
  request.top_k = settings.top_k;
  request.top_p = settings.top_p;
  request.min_p = MinPAfterTemperature(settings);
  request.presence_penalty = settings.presence_penalty;
  request.frequency_penalty = settings.frequency_penalty;
  request.repetition_penalty = settings.repeat_penalty;
  request.stop = settings.stop;
  request.ignore_eos = settings.ignore_eos;
  if (settings.n_probs > 0) request.logprobs = settings.n_probs;
  return request;
}

}  // namespace

absl::StatusOr<GenerationRequest> ParseCompletion(std::string_view body, const Catalog& catalog,
                                                  Settings& settings) {
  ASSIGN_OR_RETURN(Fields fields, Fields::Parse(body));
  ASSIGN_OR_RETURN(const NamedModel named, FindModel(fields, catalog));
  const ServedModel& model = *named.model;
  settings = ReadSettings(fields, model);
  GenerationRequest request = RequestFor(settings, model.max_model_len);
  request.prompt.model = named.name;
  fields.Read("priority", request.priority);
  fields.Read("cache_salt", request.cache_salt);
  // No earlier request can have had this salt.
  if (!settings.cache_prompt) request.cache_salt = absl::StrCat(RandomBits(), "-", RandomBits());
  request.answer.format = ReadOutputFormat(fields);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(SetBiases(fields.Find("logit_bias"), model, request));
  ASSIGN_OR_RETURN(request.prompt.input, ReadPrompts(fields.Find("prompt"), model));
  return request;
}

}  // namespace sluice::llama_cpp
