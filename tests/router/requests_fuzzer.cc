// From a request's bytes to the reply's. An input's first byte chooses the route.

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "engine/base/check.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/utf8.h"
#include "net/http/cors.h"
#include "router/generation/choice_builder.h"
#include "router/generation/validator.h"
#include "router/llama_cpp/completion_reply.h"
#include "router/llama_cpp/completion_request.h"
#include "router/llama_cpp/text_routes.h"
#include "router/openai/errors.h"
#include "router/openai/http_sink.h"
#include "router/openai/text_routes.h"
#include "router/request_context.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/test_files.h"

namespace sluice::fuzz {
namespace {

constexpr int kVocabulary = 300;
constexpr int kContext = 1024;
constexpr TokenId kEos = 299;

const Validator& TheValidator() {
  static Catalog catalog;
  static const Validator validator = [] {
    const auto text = std::make_shared<ModelText>();
    text->tokenizer = *Tokenizer::FromJson(SyntheticTokenizerJson(kVocabulary, {&kEos, 1}));
    text->chat_template =
        *ChatTemplate::Create("", *ReadFile(test::FixturePath("templates/hermes.jinja")));
    const ServedModel model = {.names = {"m"},
                               .max_model_len = kContext,
                               .vocab_size = kVocabulary,
                               .eos_token_ids = {kEos},
                               .text = text,
                               .enforces_grammars = true};
    catalog.Publish({{std::make_shared<ServedModel>(model), true}});
    return Validator(catalog, {});
  }();
  return validator;
}

void CheckJson(std::string_view text) {
  SLUICE_CHECK(IsValidUtf8(text));
  SLUICE_CHECK(ParseJson(text).ok());
}

void CheckHeaders(const HttpHeaders& headers) {
  for (const auto& [name, value] : headers) {
    SLUICE_CHECK(std::ranges::all_of(name + value, absl::ascii_isprint));
  }
}

// Aborts on anything that a client could misread.
class StrictClient : public HttpResponder {
 public:
  bool ended() const { return ended_; }

  void AddHeader(std::string_view, std::string_view) override {}
  void OnDisconnect(std::function<void()>) override {}
  void StartStream(const HttpResponse& start) override { CheckHeaders(start.headers); }
  void End() override { SLUICE_CHECK(!std::exchange(ended_, true)); }

  void Send(HttpResponse response) override {
    SLUICE_CHECK(response.status < 500);
    CheckHeaders(response.headers);
    if (response.status != 200 || !response.body.empty()) CheckJson(response.body);
    End();
  }

  void Write(std::string_view event) override {
    SLUICE_CHECK(!ended_ && event.starts_with("data: ") && event.ends_with("\n\n"));
    const std::string_view data = event.substr(6, event.size() - 8);
    for (const char* line_end : {"\n", "\r", "\v", "\f", "\x1c", "\u0085", "\u2028", "\u2029"}) {
      SLUICE_CHECK(data.find(line_end) == data.npos);
    }
    if (data != "[DONE]") CheckJson(data);
  }

 private:
  bool ended_ = false;
};

void CheckWithinLimits(const ValidRequest& request) {
  const auto is_id = [](TokenId id) { return id >= 0 && id < kVocabulary; };
  SLUICE_CHECK(request.n >= 1 && request.n <= kMaxChoicesPerPrompt && !request.prompts.empty());
  SLUICE_CHECK(std::cmp_less_equal(request.choice_count(), kMaxChoicesPerRequest));
  SLUICE_CHECK(request.stop.size() <= kMaxStopStrings);
  size_t stop_bytes = 0;
  for (const std::string& stop : request.stop) stop_bytes += stop.size();
  SLUICE_CHECK(stop_bytes <= kMaxStopBytes && request.cache_salt.size() <= kMaxSaltBytes);
  SLUICE_CHECK(request.stop_token_ids.size() <= kMaxStopTokenIds);
  SLUICE_CHECK(std::ranges::all_of(request.stop_token_ids, is_id));
  SLUICE_CHECK(request.sampling.logit_bias.size() <= kMaxLogitBiasEntries);
  SLUICE_CHECK(ValidateSamplingParams(request.sampling, kVocabulary).ok());
  SLUICE_CHECK(request.logprobs.value_or(0) >= 0 && request.logprobs <= kMaxTopLogprobs);
  for (const ValidPrompt& prompt : request.prompts) {
    SLUICE_CHECK(!prompt.ids.empty() && std::ranges::all_of(prompt.ids, is_id));
    SLUICE_CHECK(request.min_tokens >= 0 && request.min_tokens <= prompt.max_tokens);
    SLUICE_CHECK(std::ssize(prompt.ids) + prompt.max_tokens <= kContext);
  }
}

ScoredToken Scored(TokenId id) { return {id, -0.5F, {{id, -0.5F}, {kEos, -HUGE_VALF}}}; }

// The last choice answers with the end of the request, a byte a token, so the search steers both.
void Answer(const ReplyHeader& header, std::string_view body, ReplySink& sink) {
  const ValidRequest& request = *header.request;
  ChoiceBuilder builder(request, request.choice_count() - 1);
  const SequenceSpec spec = builder.Restart();
  body.remove_prefix(body.size() - std::min<size_t>({body.size(), 24, size_t(spec.max_tokens)}));
  Choice whole;
  for (size_t at = 0; whole.finish == FinishReason::kNone; at += 8) {
    SequenceUpdate update;
    if (at == 0 && spec.prompt_logprobs) {
      for (const TokenId id : spec.prompt_ids.subspan(1))
        update.prompt_scores.push_back(Scored(id));
    }
    for (const unsigned char byte : body.substr(at, 8)) update.tokens.push_back(Scored(byte));
    if (at + 8 >= body.size()) update.finish = FinishReason::kLength;
    const Choice part = builder.Add(std::move(update)).value();
    if (request.stream) sink.OnStreamPart(header, part);
    AppendPart(part, whole);
  }
  request.stream ? sink.OnStreamEnd(header, {}) : sink.OnReply(header, {whole}, {});
}

bool Generate(absl::StatusOr<GenerationRequest> parsed, std::string_view body, ReplySink& sink) {
  absl::StatusOr<ValidRequest> valid =
      parsed.ok() ? TheValidator().Validate(*std::move(parsed)) : parsed.status();
  if (!valid.ok()) {
    sink.OnError(valid.status());
    return false;
  }
  CheckWithinLimits(*valid);
  Answer({.request = std::make_shared<ValidRequest>(*std::move(valid))}, body, sink);
  return true;
}

bool Reply(const absl::StatusOr<std::string>& json, StrictClient& client) {
  client.Send(json.ok() ? JsonResponse(200, *json) : ErrorResponse(json.status()));
  return json.ok();
}

// Reads the headers as the routes do.
class HeaderReader : public HttpHandler {
 public:
  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override {
    const RequestContext context =
        MakeRequestContext(request.Header("x-request-id"), request.Header("traceparent"));
    SLUICE_CHECK(!context.id.empty() && context.id.size() <= kMaxRequestIdBytes);
    SLUICE_CHECK(std::ranges::all_of(context.id + context.traceparent, absl::ascii_isgraph));
    const auto deadline = DeadlineAfter(request.Header("x-request-timeout"));
    if (!deadline.ok()) return responder->Send(ErrorResponse(deadline.status()));
    SLUICE_CHECK(*deadline <= std::chrono::steady_clock::now() + kLongestTimeout);
    const std::string path = PercentDecode(request.path);
    SLUICE_CHECK(path.size() <= request.path.size() && 3 * path.size() >= request.path.size());
    request.path = path;
    responder->Send(WrongMethodResponse(request, "GET"));
  }

  HttpResponse Refusal(int status, std::string_view message) const override {
    return ErrorResponse(status, message);
  }
};

// The method, the path and the headers' values, each ended by "|".
bool SendHeaders(std::string_view text, const std::shared_ptr<StrictClient>& client) {
  std::vector<std::string> parts = absl::StrSplit(std::string(text), '|');
  parts.resize(8);
  const HttpRequest request = {.method = parts[0],
                               .path = parts[1],
                               .headers = {{"x-request-id", parts[2]},
                                           {"traceparent", parts[3]},
                                           {"x-request-timeout", parts[4]},
                                           {"origin", parts[5]},
                                           {"access-control-request-method", parts[6]},
                                           {"access-control-request-headers", parts[7]}}};
  HeaderReader routes;
  CorsHandler cors({.origins = {"*"}, .credentials = true}, "X-Request-Id", routes);
  CheckHeaders(cors.HeadersFor(request));
  cors.Handle(request, client);
  return true;
}

bool Route(char route, std::string_view body, const std::shared_ptr<StrictClient>& client) {
  const Validator& validator = TheValidator();
  if (route == 'c' || route == 'p') {
    HttpSink sink(route == 'c' ? Endpoint::kChat : Endpoint::kCompletion, client);
    const auto parse = route == 'c' ? ParseChatRequest : ParseCompletionRequest;
    return Generate(parse(body, sink.stream_options()), body, sink);
  }
  if (route == 'l') {
    llama_cpp::CompletionSink sink(client);
    return Generate(llama_cpp::ParseCompletion(body, validator.catalog(), sink.settings()), body,
                    sink);
  }
  if (route == 't') return Reply(TokenizeJson(body, validator), *client);
  if (route == 'd') return Reply(DetokenizeJson(body, validator), *client);
  if (route == 'a') return Reply(llama_cpp::ApplyTemplateJson(body, validator), *client);
  return SendHeaders(body, client);
}

}  // namespace

std::vector<std::string> Seeds() {
  return {
      // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): long seeds go on over lines.
      R"(c{"model":"m","messages":[{"role":"user","content":"é"}],"stream":true,"n":2,"seed":-1,)"
      R"("stream_options":{"include_usage":true},"logprobs":true,"top_logprobs":2,"stop":["\"}"]})",
      R"(c{"messages":[{"role":"developer","content":[{"type":"text","text":"a"}]},{"role":)"
      R"("assistant","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{}"}}]},{"role":)"
      R"("tool","tool_call_id":"1","content":"b"}],"tools":[{"type":"function","function":{"name":)"
      R"("f","parameters":{"type":"object"}}}],"tool_choice":{"type":"allowed_tools",)"
      R"("allowed_tools":{"mode":"required","tools":[{"function":{"name":"f"}}]}}})",
      R"(c{"messages":[{"role":"user","content":"a"}],"continue_final_message":true,"documents":)"
      R"([{}],"chat_template_kwargs":{"a":1},"reasoning_effort":"none","response_format":{"type":)"
      R"("json_schema","json_schema":{"schema":{"type":"string"}}},"max_completion_tokens":9})",
      R"(p{"prompt":["a b",[1,2]],"echo":true,"logprobs":1,"max_tokens":3,"min_tokens":1,)"
      R"("logit_bias":{"5":-1.5},"stop_token_ids":[125],"return_token_ids":true,"top_k":-1})",
      R"(p{"prompt":[7],"stream":true,"structured_outputs":{"choice":["a",""]},"temperature":0,)"
      R"("top_p":0.5,"logit_bias":[[5,false]],"cache_salt":"s","priority":-2,"stop":"\u2028"})",
      R"(l{"prompt":["a",5],"stream":true,"n_probs":2,"logit_bias":[["ab",1],[3,false]],)"
      R"("samplers":["top_k","temperature"],"ignore_eos":true,"stop":["\u2028"],"a":")"
      "\u0085\"}",
      R"(l{"prompt":[{"prompt_string":"a"},"b"],"n_cmpl":2,"n_predict":4,"min_p":0.1,)"
      R"("repeat_last_n":0,"cache_prompt":false,"response_fields":["content","timings/prompt_n"]})",
      R"(t{"prompt":"a<|im_end|>","return_token_strs":true,"add_special_tokens":false})",
      R"(t{"messages":[{"role":"user","content":"a"}],"add_generation_prompt":false})",
      R"(t{"content":["é",3],"with_pieces":true,"parse_special":false,"add_special":true})",
      R"(d{"tokens":[195,169,255,299]})",
      R"(a{"messages":[{"role":"user","content":"a"}]})",
      "hPOST|/a%2Fb%f|id-1|00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01|1.5|null",
      "hOPTIONS|/||||https://a.example:8|POST|content-type, x-a"};
}

std::vector<std::string> Words() {
  std::vector<std::string> words = {"null",    "true",        "false",      "[]",
                                    "{}",      "-1",          "128",        "1024",
                                    "1e39",    "-1e300",      "2147483648", "18446744073709551615",
                                    "\\u0000", "\\ud83d",     "\u2028",     "\uFEFF",
                                    "\r\n",    "<tool_call>", "<|im_end|>", "nan"};
  for (const char* field : {"best_of",
                            "frequency_penalty",
                            "presence_penalty",
                            "repetition_penalty",
                            "repeat_penalty",
                            "guided_json",
                            "guided_regex",
                            "guided_choice",
                            "grammar",
                            "json_schema",
                            "json_object",
                            "include_stop_str_in_output",
                            "skip_special_tokens",
                            "parallel_tool_calls",
                            "include_reasoning",
                            "reasoning_format",
                            "function_call",
                            "typical_p",
                            "return_tokens",
                            "multimodal_data",
                            "n",
                            "echo",
                            "logprobs",
                            "max_tokens"}) {
    words.push_back(Message("\"", field, "\":1,"));
  }
  return words;
}

bool Run(std::string_view input) {
  if (input.empty()) return false;
  const auto client = std::make_shared<StrictClient>();
  const bool accepted = Route(input.front(), input.substr(1), client);
  SLUICE_CHECK(client->ended());
  return accepted;
}

}  // namespace sluice::fuzz
