// Attention on Hopper: the shared memory of a warp-specialised block, and its consumers' main loop.
//
// A block works through tiles of 64 queries for each consumer warpgroup. What a tile is, and where
// its data lie, only the kernel's producer knows. It owes the consumers two things:
//
//   The ring    takes K₀ K₁ V₀ K₂ V₁ … of all the block's tiles as one stream, then the last V.
//               Values that are masked must still be finite.
//   Two buffers for each consumer take its tiles' queries in turn, each with its `Queries` and
//               the tile's number of steps. After the last tile comes one of no steps.
#pragma once

#include <algorithm>

#include "online_softmax.cuh"
#include "tma.cuh"
#include "warpgroup.cuh"

namespace pipeline {

using warpgroup::kPanelColumns;
using warpgroup::kPanelRowBytes;
using warpgroup::kPanelVectors;
using warpgroup::kVector;

template <typename Rows, int kHeadSize, bool kIsFloat16, int kConsumerCount,
          bool kByCopies = false>
struct Tiling {
  using Queries = Rows;
  static constexpr bool kFloat16 = kIsFloat16;
  static constexpr bool kGathers = kByCopies;  // Whether cp.async fills the buffers, and not TMA.
  static constexpr int kSize = kHeadSize, kConsumers = kConsumerCount;
  static constexpr int kQueries = kConsumers * warpgroup::kRows;
  static constexpr int kThreads = (1 + kConsumers) * warpgroup::kThreads;
  // A head is padded with zeros to whole panels.
  static constexpr int kPanels = (kSize + kPanelColumns - 1) / kPanelColumns;
  static constexpr int kDepthSteps = (kSize + warpgroup::kDepth - 1) / warpgroup::kDepth;
  static constexpr int kKeys = kPanels <= 2 ? 128 : 64;  // In a step: what the registers allow.
  static constexpr int kRowBytes = kPanels * kPanelRowBytes;
  static constexpr int kSlots = std::min(6, ((226 << 10) / kRowBytes - 2 * kQueries) / kKeys);
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;
  static constexpr bool kQueriesInRegisters = kConsumers == 2 && kPanels <= 2;
};

template <typename T>
struct Storage {
  struct QueryBuffer {
    char panels[T::kPanels][warpgroup::kRows * kPanelRowBytes];
  };
  struct Slot {
    char panels[T::kPanels][T::kKeys * kPanelRowBytes];
  };
  struct Handover {
    typename T::Queries queries;
    int steps;
    tma::Barrier full, empty;
  };

  alignas(1024) QueryBuffer buffers[T::kConsumers][2];
  Slot ring[T::kSlots];
  Handover handovers[T::kConsumers][2];
  tma::Barrier full[T::kSlots], empty[T::kSlots];

  // For one thread, before the block's first barrier.
  __device__ void init(int ring_arrivals = 1, int query_arrivals = 1) {
    for (int slot = 0; slot < T::kSlots; ++slot) {
      full[slot].init(ring_arrivals);
      empty[slot].init(T::kConsumers * warpgroup::kWarps);
    }
    for (int i = 0; i < 2 * T::kConsumers; ++i) {
      handovers[i / 2][i % 2].full.init(query_arrivals);
      handovers[i / 2][i % 2].empty.init(warpgroup::kThreads);
    }
    tma::fence_writes();
  }
};

template <int kSlots>
struct RingCursor {
  uint32_t slot = 0, parity = 0;

  __device__ void advance() {
    if (++slot == kSlots) slot = 0, parity ^= 1;
  }
};

// With a branch in place of the predicate, each store would wait for its own load.
__device__ inline void store_if(bool condition, uint4* to, uint4 x) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1,%2,%3,%4}; }" ::
                   "l"(to), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(int{condition}));
}

// A step starts the scores of one slot and the weighted sum of the slot before, then runs the
// softmax. Consumers start their products in turn, so that one's softmax falls under the others'
// products. The steps run on from one tile into the next without a gap.
template <typename T>
class Consumer {
 public:
  // `warp` counts the consumers' warps, and must come from uniform_warp_id.
  __device__ Consumer(Storage<T>& storage, softmax::Scale scale, int warp)
      : storage_(storage),
        scale_(scale),
        index_(warp / warpgroup::kWarps),
        first_row_(warp % warpgroup::kWarps * softmax::kWarpRows) {}

  // The block must have a tile.
  __device__ void run() {
    open_tile();
    const bool is_last = index_ == T::kConsumers - 1;
    pass_turn(is_last);
    first_step();
    for (;;) {
#pragma unroll 1
      for (int step = 1; step < steps_; ++step) next_step<false>(step * T::kKeys);
      ++tile_;
      if (!open_tile()) break;
      next_step<true>(0);
    }
    const uint32_t values = acquire();
    await_turn();
    start_values(values);
    pass_turn(!is_last);
    warpgroup::finish<0>(output_);
    store(rows_);
  }

 private:
  static constexpr int kKeySteps = T::kKeys / warpgroup::kDepth;
  static constexpr int kPanelSteps = kPanelColumns / warpgroup::kDepth;
  static constexpr int kOutputs = T::kPanels * kPanelColumns / 2;
  static constexpr int kTurnThreads = 2 * warpgroup::kThreads;

  __device__ void first_step() {
    const uint32_t keys = acquire();
    await_turn();
    start_scores(keys);
    pass_turn();
    warpgroup::finish<0>(scores_);
    release(keys);
    weigh<true>(0);
    pack_weights();
    clear_output();
  }

  template <bool kOpensTile>
  __device__ void next_step(int first_key) {
    const softmax::RunningRows earlier = rows_;
    const uint32_t keys = acquire();
    await_turn();
    start_scores(keys);
    const uint32_t values = acquire();
    start_values(values);
    pass_turn();
    warpgroup::finish<1>(scores_);
    release(keys);
    const bool grew = weigh<kOpensTile>(first_key);
    warpgroup::finish<0>(output_, weights_);
    release(values);
    pack_weights();
    if constexpr (kOpensTile) {
      store(earlier);
      clear_output();
    } else if (grew) {
      softmax::scale_rows(output_, rows_.rescale);
    }
  }

  __device__ void await_turn() { ptx::barrier_wait(1 + index_, kTurnThreads); }

  __device__ void pass_turn(bool condition = true) {
    ptx::barrier_arrive(index_ + 1 == T::kConsumers ? 1 : index_ + 2, kTurnThreads, condition);
  }

  __device__ uint32_t acquire() {
    const uint32_t slot = cursor_.slot;
    storage_.full[slot].wait(cursor_.parity);
    if constexpr (T::kGathers) tma::fence_writes();
    cursor_.advance();
    return slot;
  }

  __device__ void release(uint32_t slot) { storage_.empty[slot].arrive(lane_id() == 0); }

  // Vector number `vector` of one of the warp's rows, in the buffer of tile number `tile`.
  __device__ ptx::bf16* buffered(int tile, int row, int vector) {
    char* panel = storage_.buffers[index_][tile & 1].panels[vector / kPanelVectors];
    return reinterpret_cast<ptx::bf16*>(panel + warpgroup::swizzled(first_row_ + row, vector));
  }

  // This lane's address for ldmatrix or stmatrix, in the warp's 16×16 block number `block`.
  __device__ ptx::bf16* matrix_row(int tile, int block) {
    return buffered(tile, lane_id() % 16, 2 * block + lane_id() / 16);
  }

  __device__ bool open_tile() {
    auto& handover = storage_.handovers[index_][tile_ & 1];
    handover.full.wait(tile_ >> 1 & 1);
    if constexpr (T::kGathers) tma::fence_writes();
    // As in uniform_warp_id, shuffles move the loop and its descriptors to uniform registers.
    steps_ = __shfl_sync(kAllLanes, handover.steps, 0);
    if (steps_ == 0) return false;
    visible_[0] = handover.queries.keys_seen_by(first_row_ + softmax::row_of(0));
    visible_[1] = handover.queries.keys_seen_by(first_row_ + softmax::row_of(1));
    plain_keys_ = scale_.sign > 0 ? __shfl_sync(kAllLanes, visible_[0], 0) : 0;
    if constexpr (T::kQueriesInRegisters) {
#pragma unroll
      for (int i = 0; i < T::kDepthSteps; ++i) {
        queries_[i] = ptx::load_matrices(matrix_row(tile_, i));
      }
    }
    return true;
  }

  template <int kStep = 0>
  __device__ void start_scores(uint32_t slot) {
    const auto at_step = [](const auto& panels) {
      return warpgroup::Operand::at(panels) + kStep / kPanelSteps * sizeof panels[0] +
             kStep % kPanelSteps * warpgroup::kDepth * sizeof(ptx::bf16);
    };
    const warpgroup::Operand keys = at_step(storage_.ring[slot].panels);
    if constexpr (kStep == 0) warpgroup::begin(scores_);
    if constexpr (T::kQueriesInRegisters) {
      warpgroup::multiply<T::kFloat16, (kStep > 0)>(scores_, queries_[kStep], keys);
    } else {
      const warpgroup::Operand queries = at_step(storage_.buffers[index_][tile_ & 1].panels);
      warpgroup::multiply<T::kFloat16, (kStep > 0)>(scores_, queries, keys);
    }
    if constexpr (kStep + 1 < T::kDepthSteps) {
      start_scores<kStep + 1>(slot);
    } else {
      warpgroup::commit();
    }
  }

  __device__ void start_values(uint32_t slot) {
    const auto& panels = storage_.ring[slot].panels;
    const auto values = warpgroup::Operand::at(panels, sizeof panels[0]);
    warpgroup::begin(output_, weights_);
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i) {
      const warpgroup::Operand rows = values + i * warpgroup::kDepth * kPanelRowBytes;
      warpgroup::multiply<T::kFloat16, true, true>(output_, weights_[i], rows);
    }
    warpgroup::commit();
  }

  template <bool kOpensTile>
  __device__ bool weigh(int first_key) {
    if (first_key + T::kKeys > plain_keys_) {
      softmax::mask(scores_, {visible_[0] - first_key, visible_[1] - first_key}, scale_.sign);
    }
    warpgroup::pin(scores_);  // Or the branch is compiled with integer copies of the scores.
    return rows_.add<kOpensTile>(scores_, scale_.factor);
  }

  __device__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i) weights_[i] = softmax::pack<T::kFloat16>(scores_ + 8 * i);
  }

  __device__ void clear_output() {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) output_[i] = 0;
  }

  // The output of the tile before the open one goes through that tile's buffer, to leave in whole
  // rows. A TMA store is no faster, and initcheck takes what it wrote for uninitialised.
  __device__ void store(const softmax::RunningRows& rows) {
    auto& handover = storage_.handovers[index_][(tile_ - 1) & 1];
    const typename T::Queries queries = handover.queries;
    rows.finish(output_, queries, first_row_, scale_.factor);
#pragma unroll
    for (int i = 0; i < T::kDepthSteps; ++i) {
      const ptx::Fragments packed = softmax::pack<T::kFloat16>(output_ + 8 * i);
      warpgroup::store_matrices(matrix_row(tile_ - 1, i), packed);
    }
    __syncwarp();
    constexpr int kRowsAtOnce = kWarp / kPanelVectors;
#pragma unroll
    for (int down = 0; down < softmax::kWarpRows; down += kRowsAtOnce) {
      const int row = down + lane_id() / kPanelVectors;
      auto* target = reinterpret_cast<uint4*>(queries.output_row(first_row_ + row));
#pragma unroll
      for (int panel = 0; panel < T::kPanels; ++panel) {
        const int vector = panel * kPanelVectors + lane_id() % kPanelVectors;
        const uint4 values = *reinterpret_cast<const uint4*>(buffered(tile_ - 1, row, vector));
        const bool exists = first_row_ + row < queries.rows && vector * kVector < T::kSize;
        store_if(exists, target + vector, values);
      }
    }
    handover.empty.arrive();
  }

  Storage<T>& storage_;
  const softmax::Scale scale_;
  const int index_, first_row_;
  RingCursor<T::kSlots> cursor_;
  int tile_ = 0, steps_;
  int visible_[2];  // The keys that this lane's rows see.
  int plain_keys_;  // Those that need no mask in this warp.
  softmax::RunningRows rows_;
  ptx::Fragments queries_[T::kDepthSteps], weights_[kKeySteps];
  float scores_[T::kKeys / 2], output_[kOutputs];
};

// Gives the first warpgroup to `produce`, which takes the warp's number. It follows `init`.
template <typename T, typename Produce>
__device__ inline void run_block(Storage<T>& storage, softmax::Scale scale, Produce produce) {
  const int warp = uniform_warp_id();
  if (warp < warpgroup::kWarps) {
    warpgroup::lower_registers<T::kProducerRegisters>();
    produce(warp);
  } else {
    warpgroup::raise_registers<T::kConsumerRegisters>();
    Consumer<T>(storage, scale, warp - warpgroup::kWarps).run();
  }
}

// The host cannot see which architectures were built. So where there is no wgmma, a kernel with
// these bounds takes a single thread, and `is_built` notices.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define PIPELINE_BOUNDS(T) __launch_bounds__(T::kThreads, 1)
#else
#define PIPELINE_BOUNDS(T) __launch_bounds__(1)
#endif

template <typename Arguments>
bool is_built(void (*kernel)(Arguments)) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, kernel);
  return attributes.maxThreadsPerBlock > 1;
}

}  // namespace pipeline
