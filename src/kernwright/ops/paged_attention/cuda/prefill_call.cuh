// The arguments of a paged or ragged prefill call, and the kernel that lists its tiles.
//
// A row is a token's query head, among the kGroup that share a key head, so that any group size
// fills a tile. `Form` is as in decode_call.cuh, with kQueryOffsets; ragged keys have no kPages.
#pragma once

#include "dependent_launch.cuh"
#include "launch.cuh"
#include "online_softmax.cuh"

namespace paged {

using ptx::bf16;

constexpr int kPrefillRows = 128, kBucketKeys = 128;
constexpr int kPlanThreads = 1024;

template <typename Form>
constexpr int kGroup = Form::kHeads / Form::kKeyHeads;

// Rows of one sequence. The same tile serves every key head.
struct alignas(16) PrefillTile {
  int first_row, rows;
  int first_slot, keys;  // The keys that the last row sees.
  int reach;             // Row r sees (reach + r) / kGroup keys, up to `keys`.
  bool has_keys;         // Whether the sequence has any.

  __device__ int steps(int step_keys) const { return max(ceil_div<int>(keys, step_keys), 1); }
};

struct PrefillCall {
  const bf16 *q, *k, *v;
  const int *query_offsets, *key_offsets, *pages, *last_lengths;
  bf16* output;
  float* lse;
  PrefillTile* tiles;  // Those with the most keys first. Null if they are too few to list.
  int* tile_count;
  softmax::Scale scale;
  int sequences, tokens, most_tiles;
};

template <typename Form>
__device__ int head_of(int row, int key_head) {
  constexpr unsigned kRows = kGroup<Form>;
  return row / kRows * Form::kHeads + key_head * kRows + row % kRows;
}

// The cache's row of a tile's key, counted in tokens, or -1 past the last.
template <typename Form>
__device__ int cache_row(const PrefillCall& call, const PrefillTile& tile, int key) {
  const unsigned slot = tile.first_slot + key;
  if (key >= tile.keys) return -1;
  if constexpr (Form::kPages == kAbsent) return slot;
  return call.pages[slot / Form::kPageSize] * Form::kPageSize + slot % Form::kPageSize;
}

// A tile's rows from `skipped` on, as online_softmax.cuh asks for them.
template <typename Form>
struct GroupedRows {
  bf16* output;
  float* lse;
  int rows, keys, reach, first_row, key_head;
  bool has_keys;

  __device__ static GroupedRows of(const PrefillCall& call, const PrefillTile& tile, int key_head,
                                   int skipped) {
    const int rows = tile.rows - skipped, reach = tile.reach + skipped;
    const int first_row = tile.first_row + skipped;
    return {call.output, call.lse, rows, tile.keys, reach, first_row, key_head, tile.has_keys};
  }

  __device__ int64_t head(int row) const { return head_of<Form>(first_row + row, key_head); }
  __device__ int keys_seen_by(int row) const { return min(keys, (reach + row) / kGroup<Form>); }
  __device__ bf16* output_row(int row) const { return output + head(row) * Form::kSize; }
  // A softmax over masked scores gives NaN for a query before all of the keys.
  __device__ float blind_result() const { return Form::kNanIfMasked && has_keys ? NAN : 0; }

  __device__ void store_lse(int row, float base_two) const {
    lse[head(row)] = Form::kBaseTwo ? base_two : base_two * float(M_LN2);
  }
};

// Run s + 1 is the rows of sequence s, and the first and last runs are padding. Run r owns the
// numbers from r + its first row / kPrefillRows on: enough for its tiles, with no prefix sum.
template <typename Form>
struct TileNumbers {
  const PrefillCall& call;

  __device__ int first_row(int run) const {
    if (run == 0) return 0;
    return (run > call.sequences + 1 ? call.tokens : call.query_offsets[run - 1]) * kGroup<Form>;
  }

  __device__ int owner_of(int number) const {
    int low = 0;
    for (int high = call.sequences + 2; high - low > 1;) {
      const int middle = (low + high) / 2;
      (middle + first_row(middle) / kPrefillRows <= number ? low : high) = middle;
    }
    return low;
  }

  // An unused number gives no rows.
  __device__ PrefillTile tile(int number) const {
    const int run = owner_of(number), begin = first_row(run), end = first_row(run + 1);
    PrefillTile tile{begin + (number - run - begin / kPrefillRows) * kPrefillRows};
    tile.rows = min(end - tile.first_row, kPrefillRows);
    if (run == 0 || run > call.sequences) return tile;
    tile.first_slot = call.key_offsets[run - 1] * Form::kPageSize;
    int keys = call.key_offsets[run] * Form::kPageSize - tile.first_slot;
    if constexpr (Form::kLastLengths != kAbsent)
      keys += min(call.last_lengths[run - 1], Form::kPageSize) - Form::kPageSize;
    tile.has_keys = keys > 0;
    tile.reach = Form::kCausal ? (keys + 1) * kGroup<Form> + tile.first_row - end
                               : keys * kGroup<Form>;
    tile.keys = max(min(keys, (tile.reach + tile.rows - 1) / kGroup<Form>), 0);
    return tile;
  }
};

__device__ inline int places_of(const PrefillCall& call) {
  return call.tiles ? *call.tile_count : call.most_tiles;
}

// With no list, a place may hold no rows. A sequence's last tile, its longest, still comes first.
template <typename Form>
__device__ PrefillTile tile_at(const PrefillCall& call, int place) {
  return call.tiles ? call.tiles[place] : TileNumbers<Form>{call}.tile(call.most_tiles - 1 - place);
}

struct Buckets {
  int places[kPlanThreads], warp_totals[kPlanThreads / kWarp];
};

// One block sorts the tiles by counting, so that blocks which take them in turn finish together.
template <typename Form>
__global__ void __launch_bounds__(kPlanThreads) list_tiles(const PrefillCall call) {
  int* places = ptx::dynamic_shared<Buckets>().places;
  int* warp_totals = ptx::dynamic_shared<Buckets>().warp_totals;
  const auto for_each_tile = [&](auto visit) {
    for (int number = threadIdx.x; number < call.most_tiles; number += kPlanThreads) {
      const PrefillTile tile = TileNumbers<Form>{call}.tile(number);
      const int bucket = max(kPlanThreads - tile.steps(kBucketKeys), 0);
      if (tile.rows > 0) visit(tile, atomicAdd(&places[bucket], 1));
    }
  };
  places[threadIdx.x] = 0;
  __syncthreads();
  await_predecessor();
  for_each_tile([](const PrefillTile&, int) {});
  __syncthreads();
  const unsigned own = places[threadIdx.x], in_warp = warp_inclusive_sum(own);
  if (lane_id() == kWarp - 1) warp_totals[warp_id()] = in_warp;
  __syncthreads();
  const int end = in_warp + warp_sum(lane_id() < warp_id() ? warp_totals[lane_id()] : 0);
  places[threadIdx.x] = end - own;
  if (threadIdx.x == kPlanThreads - 1) *call.tile_count = end;
  __syncthreads();
  for_each_tile([&](const PrefillTile& tile, int place) { call.tiles[place] = tile; });
}

template <typename Form>
PrefillCall read_prefill(kw_context* ctx) {
  const kw_input& q = ctx->inputs[Form::kQ];
  PrefillCall call{};
  call.q = input<bf16>(ctx, Form::kQ);
  call.k = input<bf16>(ctx, Form::kK), call.v = input<bf16>(ctx, Form::kV);
  call.query_offsets = input<int>(ctx, Form::kQueryOffsets);
  call.key_offsets = input<int>(ctx, Form::kKeyOffsets);
  call.pages = input<int>(ctx, Form::kPages);
  call.last_lengths = input<int>(ctx, Form::kLastLengths);
  call.output = kw_output<bf16>(ctx, 0, q.count);
  call.lse = kw_output<float>(ctx, 1, q.count / Form::kSize);
  call.scale = softmax::Scale::of(ctx->inputs[Form::kScale].real);
  call.sequences = static_cast<int>(ctx->inputs[Form::kQueryOffsets].count) - 1;
  call.tokens = static_cast<int>(q.shape[0]);
  call.most_tiles = call.tokens * kGroup<Form> / kPrefillRows + call.sequences + 2;
  return call;
}

template <typename Form>
cudaError_t launch_listing(kw_context* ctx, PrefillCall& call) {
  call.tiles = kw_scratch<PrefillTile>(ctx, call.most_tiles);
  call.tile_count = kw_scratch<int>(ctx, 1);
  return launch_dependent(list_tiles<Form>, 1, kPlanThreads, sizeof(Buckets), kw_stream(ctx), call);
}

}  // namespace paged
