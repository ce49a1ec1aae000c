// A flag is accepted with a notice only if passing over it cannot change what its user relies on.

#include "tools/cli/peer_flags.h"

#include <algorithm>

#include "engine/base/json.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

using enum ForeignFlag::Takes;
using Rows = std::vector<ForeignFlag>;
using Takes = ForeignFlag::Takes;
using Text = std::string_view;
using Verdict = ForeignFlag::Verdict;

ForeignFlag Own(Text names, Takes takes, Text note = "") {
  return {names, takes, Verdict::kOwn, note};
}
ForeignFlag Alias(Text names, Takes takes, Text becomes, Text note = "") {
  return {names, takes, Verdict::kHonoured, note, becomes};
}
// For what Sluice does anyway.
ForeignFlag Usual(Text names, Takes takes, Text note = "The default.") {
  return {names, takes, Verdict::kHonoured, note};
}
ForeignFlag Notice(Text names, Takes takes, Text note, Text becomes = "") {
  return {names, takes, Verdict::kNoticed, note, becomes};
}
ForeignFlag Refuse(Text names, Takes takes, Text note) {
  return {names, takes, Verdict::kRefused, note};
}

absl::StatusOr<std::vector<std::string>> GenerationConfigFlags(const std::string& value) {
  constexpr Text kKeys = "temperature top_k top_p min_p repetition_penalty max_new_tokens";
  ASSIGN_OR_RETURN(const Json config, ParseJson(value));
  if (!config.is_object()) return InvalidArgument(R"(give an object, as in {"temperature": 0.6})");
  std::vector<std::string> flags;
  for (const auto& [key, setting] : config.items()) {
    if (std::ranges::count(ListedWords(kKeys), key) == 0) {
      return InvalidArgument("\"", key, "\" is not one of: ", kKeys);
    }
    std::string name = key == "max_new_tokens" ? "max-tokens" : key;
    std::ranges::replace(name, '_', '-');
    flags.push_back("--" + name + "=" + DumpJson(setting));
  }
  return flags;
}

absl::StatusOr<std::vector<std::string>> SpeculativeConfigFlags(const std::string& value) {
  constexpr std::pair<Text, Text> kFlags[] = {
      {"method", "--speculative-method"},
      {"model", "--speculative-model"},
      {"num_speculative_tokens", "--num-speculative-tokens"},
      {"prompt_lookup_min", "--ngram-prompt-lookup-min"},
      {"prompt_lookup_max", "--ngram-prompt-lookup-max"},
      {"disable_by_batch_size", "--speculative-disable-by-batch-size"},
      {"draft_tensor_parallel_size", "--speculative-draft-tensor-parallel-size"},
      {"max_model_len", "--speculative-max-model-len"}};
  ASSIGN_OR_RETURN(const Json config, ParseJson(value));
  if (!config.is_object()) return InvalidArgument(R"(give an object, as in {"method": "ngram"})");
  std::vector<std::string> flags;
  for (const auto& [key, setting] : config.items()) {
    const auto* found = std::ranges::find(kFlags, key, &std::pair<Text, Text>::first);
    if (found == std::end(kFlags)) {
      std::string keys;
      for (const auto& [known, flag] : kFlags) keys += Message(" ", known);
      return InvalidArgument("\"", key, "\" is not one of:", keys);
    }
    if (setting.is_null()) continue;
    flags.push_back(Message(found->second, "=",
                            setting.is_string() ? setting.get<std::string>() : DumpJson(setting)));
  }
  return flags;
}

constexpr Text kNoAdapters = "Merge the adapter into the weights, and give that model.";
constexpr Text kAdaptive = "A draft's length follows from its chances and from the load.";
constexpr Text kDraftPlace = "The draft model is one rank on the device of the model's last layer.";
constexpr Text kMethods = "The methods are prompt lookup and a draft model.";
constexpr Text kOnlyText = "Only text is served.";
constexpr Text kOnlyGeneration = "Only generation is served, and no embeddings or scores.";
constexpr Text kNoPathPrefix = "Routes have no prefix. Let a proxy strip it.";
constexpr Text kOwnKernels = "Sluice chooses among its own kernels.";
constexpr Text kFromTemplate = "Tool calls and reasoning are recognised from the chat template.";

Rows VllmRows() {
  return {
      Own("--model --revision --served-model-name --dtype --quantization --load-format", kValue),
      Own("--tensor-parallel-size -tp --gpu-memory-utilization --max-num-seqs --config", kValue),
      Own("--enforce-eager --no-enable-prefix-caching", kNothing),
      Own("--host --port --ssl-keyfile --ssl-certfile", kValue),
      Own("--ssl-ca-certs", kValue, "Clients must then show a certificate."),
      Own("--api-key --api-key-file", kValue, "For several keys, repeat the flag."),
      Own("--allowed-origins --allowed-methods --allowed-headers", kValue,
          "CORS is off without the first."),
      Own("--allow-credentials", kNothing),
      Own("--chat-template", kValue, "A Jinja file, and not a template's name or text."),
      Usual("--max-model-len", kValue).If("-1 auto"),
      Own("--max-model-len --max-num-batched-tokens", kValue, "4k is 4,000 and 4K is 4,096."),
      Notice("--kv-cache-dtype", kValue,
             "The cache has the type of the activations: 16 bits on a GPU, and float32 on the CPU.",
             "--kv-cache-dtype=auto")
          .If("bfloat16 bf16"),
      Refuse("--kv-cache-dtype", kValue, "fp8 is E4M3, of the same size.").If("fp8_e5m2"),
      Own("--kv-cache-dtype", kValue),
      Own("--generation-config", kValue, "auto or vllm, and not a folder."),
      {.names = "--override-generation-config",
       .takes = kValue,
       .verdict = Verdict::kHonoured,
       .note = "Its temperature, top_k, top_p, min_p, repetition_penalty and max_new_tokens are "
               "defaults for requests.",
       .expand = GenerationConfigFlags},
      Alias("--speculative-model", kValue, "--speculative-method=ngram").If("[ngram] ngram"),
      Own("--speculative-model --num-speculative-tokens", kValue),
      {.names = "--speculative-config -sc",
       .takes = kValue,
       .verdict = Verdict::kHonoured,
       .note = "Its method is ngram or draft_model, and its keys count as their flags do.",
       .expand = SpeculativeConfigFlags},
      Alias("-q", kValue, "--quantization=$").In("serve plan"),
      Alias("--tensor-parallel", kValue, "--tensor-parallel-size=$"),
      Alias("--data-parallel-size -dp", kValue, "--replicas=$"),
      Alias("--download-dir", kValue, "HF_HUB_CACHE=$"),
      Alias("--hf-token -hft", kValue, "HF_TOKEN=$"),
      Alias("--model-name", kValue, "--model=$").In("generate chat"),
      Usual("--no-enforce-eager --no-trust-remote-code --enable-prompt-tokens-details "
            "--enable-request-id-headers",
            kNothing),
      Usual("--pipeline-parallel-size -pp --nnodes", kValue).If("1"),
      Usual("--task --runner --tokenizer-mode", kValue).If("auto generate"),
      Usual("--cpu-offload-gb", kValue).If("0"),

      Notice("--seed", kValue,
             "Each request has its own seed: send one for an answer that repeats.")
          .In("serve plan"),
      Notice("--trust-remote-code", kNothing, "No code from a model's repository is ever run."),
      Notice("--enable-prefix-caching", kNothing, "Prefixes are cached by default."),
      Notice("--enable-chunked-prefill --no-enable-chunked-prefill", kNothing,
             "Prompts are always computed in steps of --max-num-batched-tokens."),
      Notice("--enable-auto-tool-choice --enable-reasoning", kNothing, kFromTemplate),
      Notice("--tool-call-parser --reasoning-parser", kValue, kFromTemplate),
      Notice("--chat-template-content-format", kValue, "A template gets each content as a string."),
      Notice("--guided-decoding-backend", kValue, "Structured output has one back end."),
      Notice("--swap-space --preemption-mode", kValue,
             "A preempted sequence is computed again, and never swapped."),
      Notice("--block-size", kValue, "KV blocks hold 16 tokens."),
      Notice("--scheduling-policy", kValue, "Requests go by priority, and then by arrival."),
      Notice("--max-logprobs", kValue, "A request may ask for up to 20."),
      Notice("--disable-log-requests --enable-log-requests --no-enable-log-requests "
             "--disable-log-stats --disable-uvicorn-access-log --disable-fastapi-docs",
             kNothing, "Prompts are never logged, and --log-level sets what is."),
      Notice("--uvicorn-log-level --max-log-len", kValue,
             "Prompts are never logged, and --log-level sets what is."),
      Notice("--distributed-executor-backend --api-server-count --num-scheduler-steps", kValue,
             "Ranks are threads of one worker, behind one router."),
      Notice("--async-scheduling --no-async-scheduling --disable-custom-all-reduce -O0 -O1 -O2 -O3",
             kNothing, kOwnKernels),
      Notice("--compilation-config -cc --attention-backend --max-seq-len-to-capture", kValue,
             kOwnKernels),
      Notice("--ngram-prompt-lookup-min --ngram-prompt-lookup-max "
             "--speculative-disable-by-batch-size --speculative-max-model-len",
             kValue, kAdaptive),
      Notice("--speculative-draft-tensor-parallel-size", kValue, kDraftPlace),
      Notice("--limit-mm-per-prompt", kValue, kOnlyText),

      Refuse("--pipeline-parallel-size -pp --nnodes", kValue,
             "A replica is divided by --tensor-parallel-size, within one machine."),
      Refuse("--cpu-offload-gb", kValue, "--n-gpu-layers N leaves the other layers on the CPU."),
      Refuse("--num-gpu-blocks-override --kv-cache-memory-bytes", kValue,
             "--kv-cache-tokens sets the cache's size."),
      Refuse("--enable-lora", kNothing, kNoAdapters),
      Refuse("--lora-modules --max-loras --max-lora-rank", kValues, kNoAdapters),
      Refuse("--enable-expert-parallel", kNothing, "Mixtures of experts are not served."),
      Refuse("--task --runner --convert", kValue, kOnlyGeneration),
      Refuse("--tokenizer --tokenizer-mode --tokenizer-revision --config-format", kValue,
             "The tokenizer and config are those in the model's folder or GGUF file."),
      Refuse("--hf-overrides --rope-scaling --rope-theta", kValue,
             "Edit config.json in a copy of the model's folder."),
      Refuse("--default-chat-template-kwargs", kValue,
             "Send chat_template_kwargs with each request."),
      Refuse("--root-path", kValue, kNoPathPrefix),
      Refuse("--uds", kValue, "Use --host and --port."),
      Refuse("--middleware", kValue, "No Python is run. Put a proxy in front."),
      Refuse("--ssl-cert-reqs", kValue, "--ssl-ca-certs alone makes clients show a certificate."),
  };
}

constexpr Text kClients = "generate chat";

Rows LlamaCppModelRows() {
  constexpr Text kCacheTypes = "-ctk --cache-type-k -ctv --cache-type-v";
  constexpr Text kOneType = "Keys and values have one type.";
  constexpr Text kInMemory = "Weights are always read into memory, and never mapped or locked.";
  return {
      Alias("-m", kValue, "--model=$"),
      Alias("-hf -hfr", kValue, "--hf-repo=$"),
      Alias("-hff", kValue, "--hf-file=$"),
      Own("--hf-repo --hf-file", kValue),
      Alias("--offline", kNothing, "HF_HUB_OFFLINE=1"),
      Alias("-c", kValue, "--ctx-size=$"),
      Own("--ctx-size", kValue,
          "The context of each sequence. 0 is the model's, and more is lowered to that."),
      Usual("-t", kValue).If("-1 0"),
      Usual("--threads", kValue).If("-1"),
      Alias("-t", kValue, "--threads=$"),
      Usual("--n-gpu-layers", kValue, "All layers.").If("all auto"),
      Own("--n-gpu-layers -ngl", kValue, "Without a GPU it gives a notice."),
      Alias("--gpu-layers", kValue, "--n-gpu-layers=$"),
      Alias("--device", kValue, "--device=cpu").If("none"),
      Alias("-dev", kValue, "--device=$", "CUDA_VISIBLE_DEVICES chooses among GPUs."),
      Usual("-np --parallel", kValue).If("-1"),
      Alias("-np --parallel", kValue, "--max-num-seqs=$"),
      Alias("-ub --ubatch-size", kValue, "--max-num-batched-tokens=$"),
      Alias(kCacheTypes, kValue, "--kv-cache-dtype=float16", kOneType).If("f16"),
      Alias(kCacheTypes, kValue, "--kv-cache-dtype=float32", kOneType).If("f32"),
      Alias(kCacheTypes, kValue, "--kv-cache-dtype=bfloat16", kOneType).If("bf16"),
      Notice(kCacheTypes, kValue, "--kv-cache-dtype fp8 takes half that room, and rounds more.",
             "--kv-cache-dtype=float16")
          .If("q8_0 q5_1 q5_0 q4_1 q4_0 iq4_nl"),
      Refuse(kCacheTypes, kValue, "The types are f16, f32 and bf16."),
      Usual("-sm --split-mode", kValue).If("none"),
      Usual("-mg --main-gpu", kValue).If("0"),
      Alias("-v --verbose --log-verbose", kNothing, "--log-level=debug"),
      Alias("--log-disable", kNothing, "--log-level=error"),
      Alias("--chat-template-file", kValue, "--chat-template=$"),
      Alias("-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf",
            kValue, "--speculative-model=$"),
      Alias("--draft --draft-n --draft-max --spec-draft-n-max", kValue,
            "--num-speculative-tokens=$"),
      Alias("--spec-type", kValue, "--speculative-method=none").If("none"),
      Alias("--spec-type", kValue, "--speculative-method=draft_model").If("draft draft-simple"),
      Alias("--spec-type", kValue, "--speculative-method=ngram")
          .If("ngram-simple ngram-cache ngram-map-k ngram-map-k4v ngram-mod"),

      Notice("-fa --flash-attn", kSwitch, kOwnKernels),
      Notice("--mlock --mmap --no-mmap", kNothing, kInMemory),
      Notice("-lm --load-mode", kValue, kInMemory),
      Notice("-b --batch-size", kValue, "--ubatch-size sets the tokens in a step."),
      Notice("-tb --threads-batch --threads-http --prio --poll --numa", kValue,
             "--threads sets the threads, and taskset or numactl their places."),
      Notice("-cb --cont-batching -nocb --no-cont-batching -kvu --kv-unified --swa-full", kNothing,
             "Sequences are always batched, over one paged KV cache."),
      Notice("-dt --defrag-thold --cache-reuse -cram --cache-ram", kValue,
             "Sequences are always batched, over one paged KV cache."),
      Notice("-fit --fit", kSwitch, "The default context shrinks to fit, but no layer is moved."),
      Notice("--warmup --no-warmup", kNothing, kOwnKernels),
      Notice("--jinja --no-jinja", kNothing, "The model's Jinja template is always used."),
      Notice("--reasoning-format", kValue, kFromTemplate).If("auto deepseek"),
      Notice("--keep", kValue, "The context is never shifted."),
      Notice("--draft-min --draft-n-min --draft-p-min --spec-draft-n-min --spec-draft-p-min",
             kValue, kAdaptive),
      Notice("-ngld --gpu-layers-draft --n-gpu-layers-draft -devd --device-draft", kValue,
             kDraftPlace),
      Notice("-cd --ctx-size-draft -td --threads-draft -ctkd -ctvd", kValue,
             "The draft model has the model's context, threads and cache type."),
      Notice("--no-mmproj", kNothing, kOnlyText),
      Notice("--log-colors", kSwitch, "--log-format sets the form of the log."),
      Notice("--log-prefix --log-timestamps", kNothing, "--log-format sets the form of the log."),
      Usual("--no-context-shift", kNothing),

      Refuse("--context-shift", kNothing, "An answer ends when the context is full."),
      Refuse("-sm --split-mode -ts --tensor-split -mg --main-gpu --rpc", kValue,
             "--tensor-parallel-size divides a model among the GPUs of CUDA_VISIBLE_DEVICES."),
      Refuse("-ot --override-tensor -ncmoe --n-cpu-moe", kValue,
             "--n-gpu-layers places whole layers."),
      Refuse("-cmoe --cpu-moe -nkvo --no-kv-offload", kNothing,
             "--n-gpu-layers places whole layers."),
      Refuse("--lora --lora-scaled --control-vector", kValue, kNoAdapters),
      Refuse("--spec-type", kValue, kMethods),
      Refuse("-mm --mmproj --image", kValue, kOnlyText),
      Refuse("-mu --model-url", kValue, "Download the file, or name its repository with -hf."),
      Refuse("--override-kv --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx",
             kValue, "The model's own settings are used. Edit them in a copy of it."),
      Refuse("--reasoning-format", kValue,
             "Reasoning goes to reasoning_content, unless a request sets separate_reasoning to "
             "false."),
      Refuse("--log-file", kValue, "Redirect standard error."),
  };
}

Rows LlamaCppSamplingRows() {
  constexpr Text kDefaults = "In serve, the default for requests.";
  constexpr Text kThinking = R"(--chat-template-kwargs={"enable_thinking":true})";
  constexpr Text kNoThinking = R"(--chat-template-kwargs={"enable_thinking":false})";
  constexpr Text kPerRequest =
      "Send it with each request. Thinking is set in chat_template_kwargs.";
  return {
      Own("--temperature --top-k --top-p --min-p", kValue, kDefaults),
      Alias("--temp", kValue, "--temperature=$", kDefaults),
      Alias("--repeat-penalty", kValue, "--repetition-penalty=$", kDefaults),
      Alias("-n --n-predict --predict", kValue, "--max-tokens=-1").If("-2"),
      Refuse("-n --n-predict --predict", kValue, "Give 1 or more, or -1.").If("0").In("serve"),
      Alias("-n --n-predict --predict", kValue, "--max-tokens=$", "-1 is no limit."),
      Usual("--seed", kValue, "A random seed.").If("-1"),
      Alias("-s", kValue, "--seed=$"),
      Usual("--presence-penalty --frequency-penalty", kValue).If("0").In("serve"),
      Refuse("--presence-penalty --frequency-penalty --logit-bias --json-schema --json-schema-file "
             "--grammar --grammar-file --chat-template-kwargs",
             kValue, kPerRequest)
          .In("serve"),
      Own("--seed --presence-penalty --frequency-penalty --logit-bias --json-schema "
          "--json-schema-file --grammar --grammar-file --chat-template-kwargs",
          kValue)
          .In(kClients),
      Own("--ignore-eos", kNothing).In(kClients),
      Alias("-l", kValue, "--logit-bias=$"),
      Alias("-j", kValue, "--json-schema=$"),
      Alias("-jf", kValue, "--json-schema-file=$"),
      Alias("-r --reverse-prompt", kValue, "--stop=$"),
      Alias("-sp --special", kNothing, R"(--extra-body={"skip_special_tokens":false})"),
      Usual("-rea --reasoning", kSwitch).If("auto"),
      Alias("-rea --reasoning", kSwitch, kThinking).If("on"),
      Alias("-rea --reasoning", kSwitch, kNoThinking).If("off"),
      Usual("--reasoning-budget --repeat-last-n --top-n-sigma --top-nsigma", kValue).If("-1"),
      Alias("--reasoning-budget", kValue, kNoThinking).If("0"),
      Usual("--mirostat --dry-multiplier --xtc-probability --dynatemp-range", kValue).If("0"),
      Usual("--typical --typical-p --tfs", kValue).If("1"),

      Refuse("--reasoning-budget", kValue, "--max-tokens bounds reasoning and answer together."),
      Refuse("--repeat-last-n", kValue, "The repetition penalty covers the whole context."),
      Refuse("--mirostat --dry-multiplier --xtc-probability --dynatemp-range --typical --typical-p "
             "--tfs --top-n-sigma --top-nsigma --samplers --sampling-seq",
             kValue, "The samplers are the penalties, temperature, top-k, top-p and min-p."),
  };
}

Rows LlamaServerRows() {
  return {
      Alias("-a --alias", kValue, "--served-model-name=[$]", "Names are separated by commas."),
      Alias("--ssl-key-file", kValue, "--ssl-keyfile=$"),
      Alias("--ssl-cert-file", kValue, "--ssl-certfile=$"),
      Alias("--no-cache-prompt", kNothing, "--no-enable-prefix-caching"),
      Usual("--metrics --cache-prompt --no-webui --no-ui --no-slots", kNothing),
      Notice("-to --timeout", kValue, "A client may set X-Request-Timeout.").In("serve"),
      Refuse("--embedding --embeddings --rerank --reranking", kNothing, kOnlyGeneration),
      Refuse("--pooling", kValue, kOnlyGeneration),
      Refuse("--api-prefix", kValue, kNoPathPrefix),
      Refuse("--webui --ui", kNothing, "There is no web page. Use sluice chat --url."),
      Refuse("--path", kValue, "There is no web page. Use sluice chat --url."),
      Refuse("--slots --props", kNothing, "See /metrics and --admin-port."),
      Refuse("--slot-save-path --prompt-cache", kValue, "Prefixes are cached in memory only."),
      Refuse("--models-dir --models-preset", kValue,
             "Run a sluice-worker for each model, behind one sluice-router."),
  };
}

Rows LlamaCliRows() {
  constexpr Text kInteractive = "-i --interactive -if --interactive-first";
  constexpr Text kConversation = "-cnv --conversation";
  return {
      Alias("-p", kValue, "--prompt=$"),
      Alias("-f", kValue, "--file=$"),
      Alias("-sys", kValue, "--system-prompt=$"),
      Alias("-sysf", kValue, "--system-prompt-file=$"),
      Alias("-co", kSwitch, "--color=$"),
      Own("--prompt --file --system-prompt --system-prompt-file", kValue).In(kClients),
      Own("--color", kSwitch).In(kClients),
      Own("--no-escape", kNothing).In(kClients),
      Own("--no-display-prompt", kNothing).In("generate"),
      Alias("--perf --show-timings", kNothing, "--timings"),
      Usual("-e --escape --no-perf --no-show-timings --simple-io", kNothing),
      Alias("-cnv --conversation -st --single-turn", kNothing, "--chat").In("generate"),
      Usual("-no-cnv --no-conversation --display-prompt", kNothing).In("generate"),
      Usual(kConversation, kNothing).In("chat"),
      Usual(kInteractive, kNothing).In("chat"),
      Usual("--no-display-prompt", kNothing).In("chat"),
      Alias("-st", kNothing, "--single-turn").In("chat"),
      Own("--single-turn", kNothing).In("chat"),
      Notice("-mli --multiline-input", kNothing,
             R"(Paste several lines, or put them between two lines of """.)"),
      Refuse(kInteractive, kNothing, "Use sluice chat, or -f for a file of prompts.")
          .In("generate"),
      Refuse("-no-cnv --no-conversation", kNothing, "Use sluice generate.").In("chat"),
      Refuse("--in-prefix --in-suffix", kValue, "Give the turns' form with --chat-template."),
  };
}

}  // namespace

const std::vector<ForeignFlag>& PeerFlags() {
  static const Rows kTable = [] {
    Rows table;
    for (const Rows& rows : {VllmRows(), LlamaCppModelRows(), LlamaCppSamplingRows(),
                             LlamaServerRows(), LlamaCliRows()}) {
      table.insert(table.end(), rows.begin(), rows.end());
    }
    return table;
  }();
  return kTable;
}

}  // namespace sluice
