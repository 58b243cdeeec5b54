// Attention on Hopper: the shared memory of a warp-specialised block, and its consumers' main loop.
//
// A block works through tiles of 64 queries for each consumer warpgroup. What a tile is, and where
// its data lie, only the kernel's producer warps know. They owe the consumers two things:
//
//   The ring    takes K₀ K₁ V₀ K₂ V₁ … of all the block's tiles as one stream, then the last V.
//               Values that are masked must still be finite.
//   Two buffers for each consumer take its tiles' queries in turn, with their `Extent`. The output
//               comes back in the same buffer. After the last tile comes an extent of no steps.
#pragma once

#include <algorithm>

#include "online_softmax.cuh"
#include "tma.cuh"
#include "warpgroup.cuh"

namespace pipeline {

using warpgroup::kPanelColumns;
using warpgroup::kPanelRowBytes;

// The keys of one consumer's tile. All consumers of a block take the same number of steps.
struct alignas(16) Extent {
  int steps, keys;
  int first_row_keys;  // Each later row sees one more, up to `keys`.
};

template <int kSize, bool kIsFloat16, int kConsumerCount, int kStepKeys>
struct Tiling {
  static constexpr bool kFloat16 = kIsFloat16;
  static constexpr int kConsumers = kConsumerCount, kKeys = kStepKeys;
  static constexpr int kQueries = kConsumers * warpgroup::kRows;
  static constexpr int kThreads = (1 + kConsumers) * warpgroup::kThreads;
  // A head is padded with zeros to whole panels.
  static constexpr int kPanels = (kSize + kPanelColumns - 1) / kPanelColumns;
  static constexpr int kDepthSteps = (kSize + warpgroup::kDepth - 1) / warpgroup::kDepth;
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
    Extent extent;
    tma::Barrier queries_ready, output_ready;
  };

  alignas(1024) QueryBuffer buffers[T::kConsumers][2];
  Slot ring[T::kSlots];
  Handover handovers[T::kConsumers][2];
  tma::Barrier full[T::kSlots], empty[T::kSlots];

  // For one thread, before the block's first barrier.
  __device__ void init() {
    for (int slot = 0; slot < T::kSlots; ++slot) {
      full[slot].init(1);
      empty[slot].init(T::kConsumers * warpgroup::kWarps);
    }
    for (int i = 0; i < 2 * T::kConsumers; ++i) {
      handovers[i / 2][i % 2].queries_ready.init(1);
      handovers[i / 2][i % 2].output_ready.init(warpgroup::kThreads);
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

// A step starts the scores of one slot and the weighted sum of the slot before, and runs the
// softmax under the latter. Consumers start their products in turn, so that one's softmax also
// falls under the others' products. The steps run on from one tile into the next without a gap.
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
    const bool is_last = index_ == T::kConsumers - 1;
    pass_turn(is_last);
    open_tile();
    first_step();
    for (;;) {
#pragma unroll 1
      for (int step = 1; step < extent_.steps; ++step) next_step<false>(step * T::kKeys);
      ++tile_;
      if (!open_tile()) break;
      next_step<true>(0);
    }
    await_turn();
    start_values(next_slot_);
    pass_turn(!is_last);
    warpgroup::finish<0>(output_);
    hand_over(rows_);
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
    next_slot_ = acquire();
  }

  template <bool kOpensTile>
  __device__ void next_step(int first_key) {
    const softmax::RunningRows earlier = rows_;
    const uint32_t keys = next_slot_, values = acquire();
    await_turn();
    start_scores(keys);
    start_values(values);
    pass_turn();
    warpgroup::finish<1>(scores_);
    release(keys);
    const bool grew = weigh<kOpensTile>(first_key);
    // This wait is a loop, which keeps ptxas from hoisting the next one above the exponentials.
    next_slot_ = acquire();
    warpgroup::finish<0>(output_, weights_);
    release(values);
    pack_weights();
    if constexpr (kOpensTile) {
      hand_over(earlier);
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
    cursor_.advance();
    return slot;
  }

  __device__ void release(uint32_t slot) { storage_.empty[slot].arrive(lane_id() == 0); }

  // This lane's row for ldmatrix or stmatrix, in the warp's 16×16 block number `block`.
  __device__ ptx::bf16* matrix_row(int tile, int block) {
    const int lane = lane_id(), chunk = (block % kPanelSteps * 2 + lane / 16) ^ lane % 8;
    char* panel = storage_.buffers[index_][tile & 1].panels[block / kPanelSteps];
    return reinterpret_cast<ptx::bf16*>(panel + (first_row_ + lane % 16) * kPanelRowBytes) +
           chunk * 8;
  }

  __device__ bool open_tile() {
    auto& handover = storage_.handovers[index_][tile_ & 1];
    handover.queries_ready.wait(tile_ >> 1 & 1);
    const Extent extent = handover.extent;
    // As in uniform_warp_id, shuffles move the loop and its descriptors to uniform registers.
    extent_ = {__shfl_sync(kAllLanes, extent.steps, 0), __shfl_sync(kAllLanes, extent.keys, 0),
               __shfl_sync(kAllLanes, extent.first_row_keys, 0) + first_row_};
    if (extent_.steps == 0) return false;
    plain_keys_ = scale_.sign > 0 ? min(extent_.keys, extent_.first_row_keys) : 0;
    if constexpr (T::kQueriesInRegisters) {
#pragma unroll
      for (int i = 0; i < T::kDepthSteps; ++i) queries_[i] = ptx::load_matrices(matrix_row(tile_, i));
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
      const auto visible = [&](int half) {
        return min(extent_.keys, extent_.first_row_keys + softmax::row_of(half)) - first_key;
      };
      softmax::mask(scores_, {visible(0), visible(1)}, scale_.sign);
    }
    const bool grew = rows_.add<kOpensTile>(scores_, scale_.factor);
    warpgroup::pin(scores_);
    return grew;
  }

  __device__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i) weights_[i] = softmax::pack<T::kFloat16>(scores_ + 8 * i);
  }

  __device__ void clear_output() {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) output_[i] = 0;
  }

  // Returns the output of the tile before the open one.
  __device__ void hand_over(const softmax::RunningRows& rows) {
    rows.normalize(output_);
#pragma unroll
    for (int i = 0; i < T::kDepthSteps; ++i) {
      const ptx::Fragments packed = softmax::pack<T::kFloat16>(output_ + 8 * i);
      warpgroup::store_matrices(matrix_row(tile_ - 1, i), packed);
    }
    tma::fence_writes();
    storage_.handovers[index_][(tile_ - 1) & 1].output_ready.arrive();
  }

  Storage<T>& storage_;
  const softmax::Scale scale_;
  const int index_, first_row_;
  RingCursor<T::kSlots> cursor_;
  uint32_t next_slot_;
  int tile_ = 0;
  Extent extent_;   // Of this warp's rows.
  int plain_keys_;  // Those that need no mask.
  softmax::RunningRows rows_;
  ptx::Fragments queries_[T::kDepthSteps], weights_[kKeySteps];
  float scores_[T::kKeys / 2], output_[kOutputs];
};

}  // namespace pipeline
