// The two ways in which a producer fills a stage: cp.async, and on Hopper TMA.
//
// An item is a chunk of tokens or a part of a summary. A chunk's rows past the slice's end become
// zeros, and so do the values of a transition.
#pragma once

#include "gdn_summary.cuh"
#include "tma.cuh"

namespace gdn {

#ifdef __CUDA_ARCH_LIST__
constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};  // The lowest comes first.
constexpr bool kHasTma = kArchitectures[0] == 900;
#else
constexpr bool kHasTma = false;
#endif

// Rows from `present` on become zeros, and columns from `columns` on are left alone.
template <int Stride, int Panels, int Rows>
__device__ inline void copy_tile(tiles::Tile<Panels, Rows>& tile, int first_row, const bf16* source,
                                 int present, unsigned columns, unsigned lane) {
  constexpr int kLanes = Panels * tiles::kPanel / kVector;
  const unsigned row = lane / kLanes, column = lane % kLanes * kVector;
  if (column >= columns) return;
  source += row * Stride + column;
  present -= row;
#pragma unroll
  for (int down = 0; down < kChunk; down += kWarp / kLanes) {
    const bf16* target = tile.at(first_row + down / 8 * 8, 0, row + down % 8, column);
    ptx::copy_async(const_cast<bf16*>(target), source + down * Stride, down < present);
  }
}

template <typename Form>
__device__ inline int key_head(const Arguments<Form>&, const StateSlice& slice) {
  return slice.head / (Form::kValueHeads / Form::kKeyHeads);
}

// Fetches a slice's first tokens into L2 while its producers get ready, a line for each thread.
template <typename Form>
__device__ inline void prefetch_tokens(const Arguments<Form>& call, const StateSlice& slice) {
  const int token = threadIdx.x / 2, half = threadIdx.x % 2 * tiles::kPanel;
  if (token >= min(slice.length, 2 * kChunk)) return;
  const int64_t at = slice.begin + token;
  const int64_t key = at * call.kKeyStride + key_head(call, slice) * kDim + half;
  prefetch(call.k + key);
  if (slice.job == Job::kOutputs) prefetch(call.q + key);
  prefetch(call.v + at * call.kValueStride + slice.head * kDim + half);
  prefetch(call.decay + at * Form::kValueHeads);
  prefetch(call.beta + at * Form::kValueHeads);
}

template <typename Mma>
struct AsyncLoader {
  struct Sources {
    template <typename Form>
    bool describe(const Arguments<Form>&) {
      return true;
    }
  };

  __device__ void set_up(const Sources&) {}

  template <bool Outputs, typename Plan>
  __device__ void start_chunk(const Plan& plan, const StateSlice& slice, int chunk, unsigned,
                              Stage& stage, unsigned lane) {
    const auto& call = plan.call;
    constexpr int kKeyStride = decltype(plan.call)::kKeyStride;
    constexpr int kValueStride = decltype(plan.call)::kValueStride;
    const int present = slice.length - chunk * kChunk;
    const int64_t first = slice.begin + chunk * kChunk;
    const int64_t key = first * kKeyStride + key_head(call, slice) * kDim;
    const bf16* v = call.v + first * kValueStride + slice.head * kDim;
    copy_tile<kKeyStride>(stage.tokens, 0, call.k + key, present, kDim, lane);
    if constexpr (Outputs) {
      const unsigned columns = slice.bands * kBandRows;
      copy_tile<kKeyStride>(stage.tokens, kChunk, call.q + key, present, kDim, lane);
      copy_tile<kValueStride>(stage.v, 0, v + slice.first_row, present, columns, lane);
    } else {
      const int values = slice.job == Job::kTransition ? 0 : present;
      copy_tile<kValueStride>(stage.tokens, kChunk, v, values, kDim, lane);
    }
  }

  __device__ void start_part(SummaryPart part, unsigned, Stage& stage, unsigned lane) {
    const uint4* from = static_cast<const uint4*>(part.data);
    for (unsigned i = lane; i < part.bytes / sizeof(uint4); i += kWarp) {
      ptx::copy_async(reinterpret_cast<uint4*>(&stage) + i, from + i, true);
    }
  }

  __device__ void await_part(unsigned) {
    ptx::await_copies();
    Mma::fence_writes();
  }

  __device__ void await_chunk(unsigned item, int, int, Stage&, unsigned) {
    await_part(item);
    __syncwarp();
  }
};

// So many cp.async would hold up the consumers' own reads of shared memory.
template <int Stages>
struct TmaLoader {
  static constexpr int kGroup = 4;  // Producers, one for each tensor core.
  static constexpr int kBoxes = 5;  // Two of keys, two of queries and one of values.
  static constexpr int kBoxBytes = kChunk * tiles::kPanel * sizeof(bf16);

  struct Sources {
    CUtensorMap q, k, v;

    template <typename Form>
    bool describe(const Arguments<Form>& call) {
      const auto rows = [&](CUtensorMap& map, const bf16* data, cuuint64_t width) {
        const cuuint64_t tokens = call.tokens, bytes = width * sizeof(bf16);
        return tma::describe(map, data, {width, tokens, 1, 1},
                             {bytes, bytes * tokens, bytes * tokens},
                             {tiles::kPanel, kChunk, 1, 1});
      };
      return rows(q, call.q, call.kKeyStride) && rows(k, call.k, call.kKeyStride) &&
             rows(v, call.v, call.kValueStride);
    }
  };

  tma::Barrier landed[Stages];

  // Left to the last warp, which has the least to do with the schedule.
  __device__ void set_up(const Sources& sources) {
    if (threadIdx.x != blockDim.x - 1) return;
    tma::prefetch(sources.k);
    tma::prefetch(sources.q);
    tma::prefetch(sources.v);
    // Unrolled, since synccheck expects no more barriers than it sees instructions that make one.
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) landed[stage].init(1);
    tma::fence_writes();
  }

  template <bool Outputs, typename Plan>
  __device__ void start_chunk(const Plan& plan, const StateSlice& slice, int chunk, unsigned item,
                              Stage& stage, unsigned lane) {
    if (lane > 0) return;
    tma::Barrier& barrier = landed[item % Stages];
    const int first = slice.begin + chunk * kChunk, key = key_head(plan.call, slice) * kDim;
    const int value = slice.head * kDim + slice.first_row;
    barrier.arrive_expecting((Outputs ? kBoxes : kBoxes - 1) * kBoxBytes);
#pragma unroll
    for (int column = 0; column < kDim; column += tiles::kPanel) {
      tma::load(stage.tokens.at(0, column), plan.sources.k, {key + column, first}, barrier);
      bf16* below = stage.tokens.at(kChunk, column);
      if constexpr (Outputs) {
        tma::load(below, plan.sources.q, {key + column, first}, barrier);
      } else {  // What lies outside the tensor reads as zeros.
        const int token = slice.job == Job::kTransition ? -kChunk : first;
        tma::load(below, plan.sources.v, {value + column, token}, barrier);
      }
    }
    if constexpr (Outputs) tma::load(&stage.v, plan.sources.v, {value, first}, barrier);
  }

  __device__ void start_part(SummaryPart part, unsigned item, Stage& stage, unsigned lane) {
    if (lane > 0) return;
    landed[item % Stages].arrive_expecting(part.bytes);
    tma::load(&stage, part.data, part.bytes, landed[item % Stages]);
  }

  __device__ void await_part(unsigned item) {
    landed[item % Stages].wait(item / Stages % 2);
    __syncwarp();
  }

  // A producer's products stall the wgmma of the whole warpgroup, though they take only one of its
  // four tensor cores. So four producers wait for each other's chunks, and stall it together.
  __device__ void await_chunk(unsigned item, int items, int present, Stage& stage, unsigned lane) {
    await_part(item);
    if (present < kChunk) clear_rows(stage, present, lane);
    if (Stages == 2 * kGroup && item >= Stages) await_part(min(item | (kGroup - 1), items - 1));
    __syncwarp();
  }

  // They hold another sequence's tokens, or padding, which need not be finite.
  __device__ static void clear_rows(Stage& stage, int first, unsigned lane) {
    constexpr int kRowVectors = tiles::kPanel / kVector, kBoxVectors = kChunk * kRowVectors;
    uint4* boxes = reinterpret_cast<uint4*>(&stage);
    for (int i = first * kRowVectors + lane; i < kBoxVectors; i += kWarp) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) boxes[box * kBoxVectors + i] = {};
    }
    tma::fence_writes();
  }
};

}  // namespace gdn
