#include "kernels/cuda/device/sample.h"
#include "kernels/cuda/device/select.h"

namespace sluice::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr float kWeightUnit = uint64_t{1} << kWeightBits;
constexpr Rank kNotFinite = ~Rank{0};

struct SampleShared {
  Selector selector;
  SampleJob job;
  unsigned top_count;
};

__device__ __forceinline__ uint64_t Fixed(float weight) {
  return static_cast<uint64_t>(weight * kWeightUnit);
}

// The likeliest of all tokens, and of those that this thread visits.
struct Leaders {
  Rank of_block;
  Rank of_thread;
};

// One block's work on one row.
class RowSampler {
 public:
  __device__ RowSampler(const SampleArgs& args, SampleShared& shared)
      : args_(args),
        shared_(shared),
        job_(shared.job),
        raw_{RowOf<float>(args.logits, blockIdx.x), args.logits.cols} {}

  __device__ __forceinline__ void Run() {
    const Leaders leaders = FindLeaders</*kOnlyFinite=*/true>(raw_);
    TokenId id = -1;
    if (leaders.of_block != kNotFinite) id = job_.given >= 0 ? job_.given : Choose(leaders);
    SampleOutcome& outcome = args_.outcomes[blockIdx.x];
    if (id >= 0 && job_.top_logprobs >= 0) Score(leaders, outcome);
    if (threadIdx.x != 0) return;
    outcome.chosen = {id, id >= 0 ? raw_.values[id] : 0};
    if (job_.slot >= 0) args_.pending_tokens[job_.slot] = id >= 0 ? id : 0;
  }

 private:
  template <bool kOnlyFinite>
  __device__ __forceinline__ Leaders FindLeaders(const Logits& logits) const {
    Rank leader = 0;
    logits.ForEach([&](float logit, int id) {
      const bool refused = kOnlyFinite && !(fabsf(logit) < INFINITY);
      leader = Largest{}(leader, refused ? kNotFinite : RankOf(logit, id));
    });
    return {shared_.selector.Reduce(leader, Largest{}), leader};
  }

  // The rank from which there are `count` tokens.
  __device__ __forceinline__ Rank CutAtCount(const Logits& logits, const Leaders& leaders,
                                             int count) const {
    // Each thread has a token at or above the least of their leaders.
    const Rank floor = count <= static_cast<int>(blockDim.x)
                           ? shared_.selector.Reduce(leaders.of_thread, Smallest{})
                           : 0;
    return shared_.selector.FindCut(logits, floor, count, [](float) { return uint64_t{1}; });
  }

  // The rank from which the tokens above `cut` make up top_p of their weight.
  __device__ __forceinline__ Rank CutAtShare(const Logits& logits, float best, Rank cut) const {
    const float sharpness = 1 / job_.temperature;
    const auto weight_of = [&](float logit) { return Fixed(expf((logit - best) * sharpness)); };
    uint64_t total = 0;
    logits.ForEach([&](float logit, int id) {
      if (RankOf(logit, id) >= cut) total += weight_of(logit);
    });
    total = shared_.selector.Reduce(total, Sum{});
    const auto share = static_cast<uint64_t>(ceil(static_cast<double>(total) * job_.top_p));
    const uint64_t needed = Largest{}(uint64_t{1}, Smallest{}(share, total));
    // Even a whole vocabulary of tokens this light would fit in what is dropped.
    const float light = static_cast<float>(total - needed) / kWeightUnit / (2.0F * logits.count);
    const Rank floor = RankOf(best + job_.temperature * logf(light), kLastId);
    return shared_.selector.FindCut(logits, Largest{}(cut, floor), needed, weight_of);
  }

  __device__ __forceinline__ TokenId Choose(Leaders leaders) const {
    const bool adjusted =
        job_.penalized || job_.biased.count + job_.banned.count + job_.allowed.count > 0;
    const Logits logits = {adjusted ? Adjust() : raw_.values, args_.usable_tokens};
    if (adjusted || logits.count < raw_.count) leaders = FindLeaders<false>(logits);
    const float best = logits.values[IdOf(leaders.of_block)];
    if (!(fabsf(best) < INFINITY)) return -1;
    if (job_.temperature == 0) return IdOf(leaders.of_block);

    Rank cut = 0;
    if (job_.top_k > 0 && job_.top_k < logits.count) cut = CutAtCount(logits, leaders, job_.top_k);
    if (job_.top_p < 1) cut = CutAtShare(logits, best, cut);
    const float sharpness = 1 / job_.temperature;
    const float min_p = job_.min_p;
    const auto kept_weight = [&](int id) {
      const float logit = logits.values[id];
      const float weight = expf((logit - best) * sharpness);
      return RankOf(logit, id) >= cut && weight >= min_p ? Fixed(weight) : 0;
    };
    const auto draw = [&](uint64_t total) {
      return Smallest{}(total - 1,
                        static_cast<uint64_t>(static_cast<double>(total) * job_.uniform));
    };
    return shared_.selector.FindPassing(logits.count, kept_weight, draw).index;
  }

  template <typename Visit>
  __device__ __forceinline__ void ForEachWord(WordRange range, const Visit& visit) const {
    for (int i = threadIdx.x; i < range.count; i += blockDim.x) {
      visit(args_.words[range.first + i], i);
    }
  }

  // Sets uses[id] to twice the token's count in the output, plus one if it is in the prompt.
  __device__ __forceinline__ void CountUses(unsigned* uses) const {
    for (int id = threadIdx.x; id < raw_.count; id += blockDim.x) uses[id] = 0;
    __syncthreads();
    ForEachWord(job_.prompt, [&](uint32_t id, int) { uses[id] = 1; });
    __syncthreads();
    ForEachWord(job_.output, [&](uint32_t id, int) { atomicAdd(&uses[id], 2U); });
    if (job_.after_pending && threadIdx.x == 0) {
      atomicAdd(&uses[args_.pending_tokens[job_.slot]], 2U);
    }
    __syncthreads();
  }

  __device__ __forceinline__ float Penalize(float logit, unsigned uses) const {
    if (uses == 0) return logit;
    logit = logit > 0 ? logit / job_.repetition_penalty : logit * job_.repetition_penalty;
    if (uses == 1) return logit;
    const unsigned in_output = uses / 2;
    return logit - (job_.frequency_penalty * in_output + job_.presence_penalty);
  }

  // The usable logits after bias, penalties and masks. The scratch row holds each token's uses, and
  // then its logit in their place.
  __device__ __forceinline__ const float* Adjust() const {
    auto* row = RowOf<uint32_t>(args_.scratch, blockIdx.x);
    if (job_.penalized) CountUses(row);
    const auto adjust = [&](float logit, int id) {
      const bool masked = id >= args_.usable_tokens ||
                          (job_.allowed.count > 0 &&
                           (args_.words[job_.allowed.first + id / 32] >> id % 32 & 1) == 0);
      return __float_as_uint(masked ? -INFINITY : Penalize(logit, job_.penalized ? row[id] : 0));
    };
    uint32_t* biases = args_.words + job_.biases.first;
    ForEachWord(job_.biased, [&](uint32_t id, int i) {
      biases[i] = adjust(raw_.values[id] + __uint_as_float(biases[i]), id);
    });
    __syncthreads();
    raw_.ForEach([&](float logit, int id) { row[id] = adjust(logit, id); });
    __syncthreads();
    ForEachWord(job_.biased, [&](uint32_t id, int i) { row[id] = biases[i]; });
    __syncthreads();
    ForEachWord(job_.banned, [&](uint32_t id, int) { row[id] = __float_as_uint(-INFINITY); });
    __syncthreads();
    return RowOf<float>(args_.scratch, blockIdx.x);
  }

  __device__ __forceinline__ void Score(const Leaders& leaders, SampleOutcome& outcome) const {
    const float best = raw_.values[IdOf(leaders.of_block)];
    const int top_count = Smallest{}(job_.top_logprobs, raw_.count);
    const Rank cut = top_count > 0 ? CutAtCount(raw_, leaders, top_count) : kNotFinite;
    uint64_t total = 0;
    raw_.ForEach([&](float logit, int id) {
      total += Fixed(expf(logit - best));
      if (RankOf(logit, id) >= cut) outcome.top[atomicAdd(&shared_.top_count, 1U)] = {id, logit};
    });
    total = shared_.selector.Reduce(total, Sum{});
    if (threadIdx.x != 0) return;
    outcome.best = best;
    outcome.top_count = top_count;
    outcome.total_weight = total;
  }

  const SampleArgs& args_;
  SampleShared& shared_;
  const SampleJob& job_;
  const Logits raw_;
};

__global__ void __launch_bounds__(kMostThreads)
    SampleKernel(const __grid_constant__ SampleArgs args) {
  ReleaseNextAndAwaitEarlier();
  SampleShared& shared = *SharedMemory<SampleShared>();
  if (threadIdx.x == 0) {
    // The barriers of the first reduction publish these.
    shared.job = args.jobs[blockIdx.x];
    shared.top_count = 0;
  }
  RowSampler(args, shared).Run();
}

}  // namespace

void LaunchSample(Stream& stream, int rows, const SampleArgs& args) {
  const int threads = args.logits.cols < 8 * kMostThreads ? kMostThreads / 4 : kMostThreads;
  Launch(stream, "Sample", SampleKernel, {dim3(rows), threads, sizeof(SampleShared)}, args);
}

}  // namespace sluice::cuda
