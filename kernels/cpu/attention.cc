#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/base/rounding.h"
#include "engine/base/status.h"

namespace sluice::cpu {
namespace {

constexpr int kChunkRows = 2 * kQueryTile;
// Queries that meet a segment while it is in cache.
constexpr int kPassQueries = 8 * kQueryTile;
constexpr int kStatesPerThread = kPassQueries + kQueryTile;
constexpr int kSplitStates = 8192;
constexpr int kTasksPerThread = 4;
constexpr int kShelfBlocks = 16;

int PaddedDim(int head_dim) { return RoundUp(head_dim, 16); }

size_t HeadBlockBytes(const KvShape& shape) {
  return SizeOf(shape.dtype) * kBlockTokens * (shape.head_dim + PaddedDim(shape.head_dim));
}

// [layer][shelf][head][block of the shelf], each as SegmentAttention describes. A sequence's blocks
// are often consecutive, and a head then reads them in long runs. One shelf for all blocks would
// make the first token touch a huge page for every head.
struct PagedKvCache : KvCache {
  Pages storage;
};

std::byte* HeadBlock(const KvCache& cache, int layer, BlockId block, int head) {
  const KvShape& shape = cache.shape;
  const int place = block % kShelfBlocks;
  const int first = block - place;
  const size_t index = (static_cast<size_t>(layer) * shape.blocks + first) * shape.kv_heads +
                       head * std::min(kShelfBlocks, shape.blocks - first) + place;
  return static_cast<const PagedKvCache&>(cache).storage.data() + index * HeadBlockBytes(shape);
}

template <typename Element>
void StoreHead(const KvShape& shape, const float* key, const float* value, int slot,
               std::byte* block) {
  auto* keys = reinterpret_cast<Element*>(block);
  Element* values = keys + shape.head_dim * kBlockTokens + slot * PaddedDim(shape.head_dim);
  // The value's place serves to encode the key before it is spread out.
  EncodeFloats(shape.dtype, key, shape.head_dim, values);
  for (int d = 0; d < shape.head_dim; ++d) keys[d * kBlockTokens + slot] = values[d];
  EncodeFloats(shape.dtype, value, shape.head_dim, values);
}

// Extends `folded` by the segment that follows it.
void Fold(const SoftmaxState& next, int head_dim, SoftmaxState& folded) {
  if (next.total == 0) return;
  if (folded.total == 0) {
    folded.best = next.best;
    folded.total = next.total;
    std::copy_n(next.sum, head_dim, folded.sum);
    return;
  }
  const float best = std::max(folded.best, next.best);
  const float old_scale = std::exp(folded.best - best);
  const float new_scale = std::exp(next.best - best);
  folded.best = best;
  folded.total = folded.total * old_scale + next.total * new_scale;
  for (int d = 0; d < head_dim; ++d) {
    folded.sum[d] = folded.sum[d] * old_scale + next.sum[d] * new_scale;
  }
}

}  // namespace

uint64_t PagedKvBytes(const KvShape& shape) {
  return HeadBlockBytes(shape) * shape.layers * shape.blocks * shape.kv_heads;
}

absl::StatusOr<std::unique_ptr<KvCache>> NewPagedKvCache(const KvShape& shape) {
  if (shape.dtype == DType::kBFloat16) {
    return InvalidArgument(
        "the CPU keeps keys and values in float32, float16 or fp8, not bfloat16");
  }
  auto cache = std::make_unique<PagedKvCache>();
  cache->shape = shape;
  ASSIGN_OR_RETURN(cache->storage, Pages::Allocate(PagedKvBytes(shape)));
  return cache;
}

// The queries of one chunk that read one KV head, numbered row by row.
class AttentionOps::Queries {
 public:
  Queries(const AttentionOps& ops, int task, const Call& call)
      : kernels_(ops.kernels_),
        call_(call),
        shape_(call.cache.shape),
        chunk_(ops.chunks_[task / shape_.kv_heads]),
        head_(task % shape_.kv_heads),
        group_(shape_.query_heads / shape_.kv_heads) {}

  int count() const { return chunk_.rows * group_; }
  int segments() const { return chunk_.Segments(call_.window); }

  // Fills states[0] to states[end - begin - 1] for the queries in [begin, end), at most a tile.
  // Segments count from the first that the chunk sees.
  void Attend(int begin, int end, int segment, SoftmaxState* states) const {
    const int origin = (chunk_.FirstSegment(call_.window) + segment) * kSegmentTokens;
    SegmentAttention tile = {.dtype = shape_.dtype,
                             .head_dim = shape_.head_dim,
                             .padded_dim = PaddedDim(shape_.head_dim),
                             .scale = 1 / std::sqrt(static_cast<float>(shape_.head_dim)),
                             .count = end - begin,
                             .states = states};
    for (int i = 0; i < tile.count; ++i) {
      const int length = chunk_.first_position + (begin + i) / group_ + 1 - origin;
      tile.queries[i] = Place(call_.qkv, begin + i);
      tile.begins[i] = std::clamp(length - call_.window, 0, kSegmentTokens);
      tile.ends[i] = std::clamp(length, 0, kSegmentTokens);
      states[i].total = 0;
    }
    const int length = tile.ends[tile.count - 1];
    if (tile.begins[0] == length) return;
    for (int i = tile.begins[0] / kBlockTokens; i < BlocksFor(length); ++i) {
      const BlockId block = chunk_.slice->blocks[origin / kBlockTokens + i];
      tile.blocks[i] = HeadBlock(call_.cache, call_.layer, block, head_);
    }
    if (end == count()) {
      const int next = origin / kBlockTokens + kSegmentBlocks;
      const int stored = BlocksFor(chunk_.first_position + chunk_.rows);
      for (int i = 0; i < std::min(kSegmentBlocks, stored - next); ++i) {
        tile.next_blocks[i] =
            HeadBlock(call_.cache, call_.layer, chunk_.slice->blocks[next + i], head_);
      }
    }
    kernels_.attend(tile);
  }

  void Finish(int query, const SoftmaxState& folded) const {
    float* result = Place(call_.out, query);
    const float scale = 1 / folded.total;
    for (int d = 0; d < shape_.head_dim; ++d) result[d] = folded.sum[d] * scale;
  }

 private:
  float* Place(const Tensor& tensor, int query) const {
    return RowOf(tensor, chunk_.first_row + query / group_) +
           (head_ * group_ + query % group_) * shape_.head_dim;
  }

  const KernelTable& kernels_;
  const Call& call_;
  const KvShape& shape_;
  const Chunk& chunk_;
  const int head_;
  const int group_;
};

absl::Status AttentionOps::Reserve(const WorkLimits& limits) {
  chunks_.reserve(limits.rows);
  ASSIGN_OR_RETURN(rotations_, Pages::Allocate(sizeof(float) * limits.rows * limits.head_dim));
  states_.resize(std::max(kSplitStates, kStatesPerThread * pool_.threads()));
  const size_t padded_dim = PaddedDim(limits.head_dim);
  ASSIGN_OR_RETURN(state_sums_, Pages::Allocate(sizeof(float) * padded_dim * states_.size()));
  for (size_t i = 0; i < states_.size(); ++i) {
    states_[i].sum = state_sums_.data<float>() + i * padded_dim;
  }
  return absl::OkStatus();
}

void AttentionOps::SetBatch(const Batch& batch) {
  rows_ = static_cast<int>(batch.tokens.size());
  rotations_of_ = {};
  chunks_.clear();
  for (const SequenceSlice& slice : batch.sequences) {
    for (int done = 0; done < slice.rows; done += kChunkRows) {
      chunks_.push_back({&slice, slice.first_row + done, std::min(kChunkRows, slice.rows - done),
                         slice.first_position + done});
    }
  }
  std::ranges::sort(chunks_, std::greater(), [](const Chunk& chunk) {
    return int64_t{chunk.rows} * (chunk.first_position + chunk.rows);
  });
}

void AttentionOps::FillRotations(const Rotary& rotary) {
  const Tensor& frequencies = *rotary.frequencies;
  const int pairs = frequencies.cols;
  for (const Chunk& chunk : chunks_) {
    for (int i = 0; i < chunk.rows; ++i) {
      float* cosines = rotations_.data<float>() + (chunk.first_row + i) * 2 * pairs;
      for (int pair = 0; pair < pairs; ++pair) {
        const float angle =
            static_cast<float>(chunk.first_position + i) * RowOf(frequencies, 0)[pair];
        cosines[pair] = std::cos(angle) * rotary.scale;
        cosines[pairs + pair] = std::sin(angle) * rotary.scale;
      }
    }
  }
  rotations_of_ = rotary;
}

void AttentionOps::RotateRow(const Rotary& rotary, const KvShape& shape, int row,
                             Tensor& qkv) const {
  const int pairs = rotary.frequencies->cols;
  const float* cosines = rotations_.data<float>() + row * 2 * pairs;
  for (int head = 0; head < shape.query_heads + shape.kv_heads; ++head) {
    float* values = RowOf(qkv, row) + head * shape.head_dim;
    if (const Tensor* gain = head < shape.query_heads ? rotary.query_gain : rotary.key_gain) {
      const RowNorm norm = {.gain = RowOf(*gain, 0), .epsilon = rotary.epsilon};
      kernels_.add_norm(nullptr, values, norm, shape.head_dim, values);
    }
    kernels_.rotate(cosines, cosines + pairs, pairs, values);
  }
}

void AttentionOps::RopeAndStoreKv(Tensor& qkv, const Rotary& rotary, KvCache& cache, int layer) {
  if (rotations_of_.frequencies != rotary.frequencies || rotations_of_.scale != rotary.scale) {
    FillRotations(rotary);
  }
  const KvShape& shape = cache.shape;
  const auto store = shape.dtype == DType::kFloat32   ? StoreHead<float>
                     : shape.dtype == DType::kFloat16 ? StoreHead<uint16_t>
                                                      : StoreHead<uint8_t>;
  pool_.Run(static_cast<int>(chunks_.size()), [&](int task, int) {
    const Chunk& chunk = chunks_[task];
    for (int i = 0; i < chunk.rows; ++i) {
      RotateRow(rotary, shape, chunk.first_row + i, qkv);
      const float* row = RowOf(qkv, chunk.first_row + i);
      const int position = chunk.first_position + i;
      const BlockId block = chunk.slice->blocks[position / kBlockTokens];
      for (int head = 0; head < shape.kv_heads; ++head) {
        const float* key = row + (shape.query_heads + head) * shape.head_dim;
        store(shape, key, key + shape.kv_heads * shape.head_dim, position % kBlockTokens,
              HeadBlock(cache, layer, block, head));
      }
    }
  });
}

void AttentionOps::PagedAttention(const Tensor& qkv, const KvCache& cache, int layer, int window,
                                  Tensor& out) {
  const Call call = {qkv, cache, layer, window, out};
  int segments = 0;
  for (const Chunk& chunk : chunks_) segments = std::max(segments, chunk.Segments(window));
  const bool few_tasks =
      std::ssize(chunks_) * cache.shape.kv_heads < kTasksPerThread * pool_.threads();
  const bool states_fit = int64_t{rows_} * cache.shape.query_heads * segments <= kSplitStates;
  if (segments > 1 && few_tasks && states_fit) {
    AttendSplit(call, segments);
  } else {
    AttendWhole(call);
  }
}

void AttentionOps::AttendWhole(const Call& call) {
  const KvShape& shape = call.cache.shape;
  pool_.Run(static_cast<int>(chunks_.size()) * shape.kv_heads, [&](int task, int thread) {
    const Queries queries(*this, task, call);
    SoftmaxState* folded = &states_[thread * kStatesPerThread];
    SoftmaxState* next = folded + kPassQueries;
    for (int first = 0; first < queries.count(); first += kPassQueries) {
      const int last = std::min(first + kPassQueries, queries.count());
      for (int segment = 0; segment < queries.segments(); ++segment) {
        for (int begin = first; begin < last; begin += kQueryTile) {
          const int end = std::min(begin + kQueryTile, last);
          queries.Attend(begin, end, segment, segment == 0 ? folded + (begin - first) : next);
          for (int query = begin; segment > 0 && query < end; ++query) {
            Fold(next[query - begin], shape.head_dim, folded[query - first]);
          }
        }
      }
      for (int query = first; query < last; ++query) {
        queries.Finish(query, folded[query - first]);
      }
    }
  });
}

void AttentionOps::AttendSplit(const Call& call, int segments) {
  const KvShape& shape = call.cache.shape;
  const int tasks = static_cast<int>(chunks_.size()) * shape.kv_heads;
  // States lie as [segment][chunk, by its rows][KV head][query].
  const auto states_of = [&](int task, int segment) {
    const Chunk& chunk = chunks_[task / shape.kv_heads];
    const int queries = chunk.rows * shape.query_heads / shape.kv_heads;
    return &states_[(segment * rows_ + chunk.first_row) * shape.query_heads +
                    task % shape.kv_heads * queries];
  };
  const int pieces = std::min(segments, kTasksPerThread * pool_.threads());
  pool_.Run(tasks * pieces, [&](int index, int) {
    const int task = index % tasks;
    const int piece = index / tasks;
    const Queries queries(*this, task, call);
    for (int segment = segments * piece / pieces; segment < segments * (piece + 1) / pieces;
         ++segment) {
      for (int begin = 0; begin < queries.count(); begin += kQueryTile) {
        const int end = std::min(begin + kQueryTile, queries.count());
        queries.Attend(begin, end, segment, states_of(task, segment) + begin);
      }
    }
  });
  pool_.Run(tasks, [&](int task, int) {
    const Queries queries(*this, task, call);
    for (int query = 0; query < queries.count(); ++query) {
      SoftmaxState& folded = states_of(task, 0)[query];
      for (int segment = 1; segment < segments; ++segment) {
        Fold(states_of(task, segment)[query], shape.head_dim, folded);
      }
      queries.Finish(query, folded);
    }
  });
}

}  // namespace sluice::cpu
