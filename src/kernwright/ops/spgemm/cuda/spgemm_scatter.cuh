// The numeric phase as a scatter. Set-up records each product's place within its row of C, in 2
// bytes. In a call a warp takes a row, reads B in order, and adds each product at its place.
#pragma once

#include "spgemm_pattern.cuh"
#include "spgemm_pieces.cuh"

namespace spgemm {

struct Places {
  static constexpr int kMaxInRow = 1 << 16;
  uint16_t* places;        // Null if there are too many products to record.
  unsigned* entry_starts;  // The number of each entry's first product.
};

__global__ void __launch_bounds__(kWarpRows* kWarp, 8)
    scatter_values(const __grid_constant__ ProductPattern pattern, const Places recorded,
                   kw_value* c_values, int shared_bytes) {
  const kw_csr &a = pattern.a, &b = pattern.b;
  const int warp = uniform_warp_id();
  const unsigned row = blockIdx.x * kWarpRows + warp;
  if (row >= unsigned(a.rows)) return;
  const int first = __ldg(a.offsets + row), end = __ldg(a.offsets + row + 1);
  const int start = __ldg(pattern.c.offsets + row);
  const int size = __ldg(pattern.c.offsets + row + 1) - start;
  kw_value* c = c_values + start;
  SharedArena arena = warp_arena(shared_bytes, warp);

  if (!recorded.places || size > Places::kMaxInRow) {
    const PieceWalker<kw_index> walker(a, b, arena, first, end, b.columns);
    for (int i = lane_id(); i < size; i += kWarp) c[i] = 0;
    walker.walk<true>([&](const RowPieces& pieces) {
      pieces.add_each([&](int j, kw_value scale, kw_value value) {
        c[last_at_most(pattern.c.columns + start, size, pieces.keys[j])] += scale * value;
      });
    });
    return;
  }

  const PieceWalker<uint16_t> walker(a, b, arena, first, end, recorded.places,
                                     recorded.entry_starts);
  const auto sum_into = [&](kw_value* sums) {
#pragma unroll 2
    for (int i = lane_id(); i < size; i += kWarp) sums[i] = 0;
    walker.walk<true>([&](const RowPieces& pieces) {
      pieces.add_each(
          [&](int j, kw_value scale, kw_value value) { sums[pieces.keys[j]] += scale * value; });
    });
  };
  if (size > arena.free_bytes / int(sizeof(kw_value))) return sum_into(c);
  kw_value* sums = arena.take<kw_value>(size);
  sum_into(sums);
#pragma unroll 2
  for (int i = lane_id(); i < size; i += kWarp) __stcs(c + i, sums[i]);
}

class Scatter {
 public:
  // Without `record_places`, a call searches C's row for each product.
  void set_up(kw_context* ctx, const ProductPattern& pattern, bool record_places) {
    pattern_ = pattern;
    const SharedMemory shared(ctx);
    shared.allow(scatter_values);
    shared_bytes_ = shared.share(knob_within(ctx, "resident", 8, 1, 16), 4096);
    if (!record_places) return;
    recorded_ = {kw_scratch<uint16_t>(ctx, pattern.products), pattern.entry_starts};
    for_products(ctx, pattern, RecordPlace{recorded_.places});
  }

  void run(kw_context* ctx, kw_value* c) {
    pattern_.a = kw_a(ctx);
    pattern_.b = kw_b(ctx);
    launch(ctx, scatter_values, ceil_div(pattern_.a.rows, kWarpRows), kWarpRows * kWarp,
           shared_bytes_, pattern_, recorded_, c, shared_bytes_);
  }

  struct RecordPlace {
    uint16_t* places;

    __device__ void operator()(const ProductPattern& pattern, const Product& p) const {
      places[p.index] = pattern.position_in_c(p) - pattern.c.offsets[p.row];
    }
  };

 private:
  ProductPattern pattern_ = {};
  Places recorded_ = {};
  int shared_bytes_ = 0;
};

}  // namespace spgemm
