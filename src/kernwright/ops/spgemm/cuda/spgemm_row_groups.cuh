// The numeric phase for matrices with several unknowns at each node, as in elasticity.
//
// A consists of dense square blocks, and B's rows come in groups of equal pattern. A warp takes a
// group of rows of C. One recorded place then serves a whole block's products with a column of B.
#pragma once

#include "spgemm_pattern.cuh"

namespace spgemm {

constexpr int kGroupWarps = 2;
constexpr int kMaxGroupedRow = 2048;  // Entries in a row of A, B or C.
constexpr int kGroupPieces = 2;       // Warps' worth of a row of B that are loaded at once.

// A lane's columns of a group of rows of B, and their places in C's rows.
template <int kGroup>
struct GroupColumns {
  static constexpr unsigned kNoPlace = INT_MAX;
  kw_value values[kGroupPieces][kGroup];
  unsigned places[kGroupPieces];

  __device__ void load(const kw_value* b, int length, const uint16_t* recorded, int first) {
#pragma unroll
    for (int piece = 0; piece < kGroupPieces; ++piece) {
      const int at = first + piece * kWarp + lane_id();
      places[piece] = at < length ? __ldcs(recorded + at) : kNoPlace;
#pragma unroll
      for (int k = 0; k < kGroup; ++k)
        values[piece][k] = at < length ? __ldg(b + k * length + at) : 0;
    }
  }
};

// The sums of a range of places in each row of a group. Longer rows take several passes.
template <int kGroup>
struct GroupSums {
  kw_value* sums;
  unsigned room, first_place;

  __device__ void add(const kw_value (&block)[kGroup][kGroup],
                      const GroupColumns<kGroup>& columns) const {
#pragma unroll
    for (int piece = 0; piece < kGroupPieces; ++piece) {
      const unsigned place = columns.places[piece] - first_place;
      if (place >= room) continue;
      kw_value own[kGroup];
#pragma unroll
      for (int row = 0; row < kGroup; ++row) own[row] = sums[row * room + place];
#pragma unroll
      for (int row = 0; row < kGroup; ++row) {
#pragma unroll
        for (int k = 0; k < kGroup; ++k)
          own[row] = fma(block[row][k], columns.values[piece][k], own[row]);
        sums[row * room + place] = own[row];
      }
    }
  }
};

// The products of one block of A. Its first loads are issued well before they are used.
template <int kGroup>
struct BlockProducts {
  kw_value block[kGroup][kGroup];
  GroupColumns<kGroup> columns;
  const kw_value* b;
  const uint16_t* places;
  int length;  // Of B's rows.

  __device__ void load(const kw_value* a, int a_length) {
    columns.load(b, length, places, 0);
#pragma unroll
    for (int i = 0; i < kGroup * kGroup; ++i)
      block[i / kGroup][i % kGroup] = __ldg(a + i / kGroup * a_length + i % kGroup);
  }

  __device__ void add_to(const GroupSums<kGroup>& sums) {
    sums.add(block, columns);
#pragma unroll 1
    for (int first = kGroupPieces * kWarp; first < length; first += kGroupPieces * kWarp) {
      columns.load(b, length, places, first);
      sums.add(block, columns);
    }
    __syncwarp();
  }
};

// Adds the products of up to 32 blocks of A, and returns the places that follow theirs.
template <int kGroup>
__device__ inline const uint16_t* add_blocks(const ProductPattern& pattern, int a_first,
                                             int a_length, int blocks, const uint16_t* places,
                                             const GroupSums<kGroup>& sums) {
  const int own = a_first + min(lane_id(), blocks - 1) * kGroup;
  const kw_index* of_b = pattern.b.offsets + __ldg(pattern.a.columns + own);
  const int b_first = __ldg(of_b), b_length = __ldg(of_b + 1) - b_first;
  const int count = __reduce_add_sync(kAllLanes, lane_id() < blocks ? b_length : 0);
  prefetch(places, count * sizeof(uint16_t), lane_id(), kWarp);
  const auto load = [&](BlockProducts<kGroup>& products, int i) {
    products.b = pattern.b.values + __shfl_sync(kAllLanes, b_first, i);
    products.length = __shfl_sync(kAllLanes, b_length, i);
    products.places = places;
    places += products.length;
    products.load(pattern.a.values + a_first + i * kGroup, a_length);
  };
  // The two swap roles by name, since moving a register would wait for its load.
  BlockProducts<kGroup> even, odd;
  load(even, 0);
#pragma unroll 1
  for (int i = 0; i < blocks; i += 2) {
    if (i + 1 < blocks) load(odd, i + 1);
    even.add_to(sums);
    if (i + 1 == blocks) break;
    if (i + 2 < blocks) load(even, i + 2);
    odd.add_to(sums);
  }
  return places;
}

template <int kGroup>
__global__ void __launch_bounds__(kGroupWarps* kWarp, 10)
    multiply_row_groups(const __grid_constant__ ProductPattern pattern, const uint16_t* all_places,
                        kw_value* c_values, int room) {
  const kw_csr& a = pattern.a;
  const int warp = uniform_warp_id();
  const unsigned row = (blockIdx.x * kGroupWarps + warp) * kGroup;
  if (row >= unsigned(a.rows)) return;
  const int a_first = __ldg(a.offsets + row), a_length = __ldg(a.offsets + row + 1) - a_first;
  const int c_first = __ldg(pattern.c.offsets + row);
  const int c_length = __ldg(pattern.c.offsets + row + 1) - c_first;
  if (c_length == 0) return;
  all_places += __ldg(pattern.entry_starts + a_first) / (kGroup * kGroup);
  prefetch(a.values + a_first, kGroup * a_length * sizeof(kw_value), lane_id(), kWarp);
  kw_value* sums = reinterpret_cast<kw_value*>(dynamic_shared) + warp * kGroup * room;

  for (int first_place = 0; first_place < c_length; first_place += room) {
    const GroupSums<kGroup> group{sums, unsigned(room), unsigned(first_place)};
    const int count = min(room, c_length - first_place);
    for (int i = lane_id(); i < count; i += kWarp) {
#pragma unroll
      for (int r = 0; r < kGroup; ++r) sums[r * room + i] = 0;
    }
    __syncwarp();
    const uint16_t* places = all_places;
    for (int chunk = 0; chunk < a_length; chunk += kWarp * kGroup) {
      const int blocks = min(kWarp, (a_length - chunk) / kGroup);
      places = add_blocks(pattern, a_first + chunk, a_length, blocks, places, group);
    }
    kw_value* c = c_values + c_first + first_place;
    for (int i = lane_id(); i < count; i += kWarp) {
#pragma unroll
      for (int r = 0; r < kGroup; ++r) __stcs(c + r * c_length + i, sums[r * room + i]);
    }
  }
}

// Notes a row that is too long, or differs from the first of its group.
struct CheckGroups {
  kw_csr matrix;
  int group;
  bool needs_blocks;
  int* fails;

  __device__ bool passes(int row) const {
    const kw_index *own = matrix.offsets + row, *leader = own - row % group;
    const int length = own[1] - own[0];
    if (length > kMaxGroupedRow || length != leader[1] - leader[0]) return false;
    if (needs_blocks && length % group) return false;
    const kw_index *columns = matrix.columns + own[0], *expected = matrix.columns + leader[0];
    for (int i = 0; i < length; ++i) {
      if (columns[i] != expected[i]) return false;
      if (needs_blocks && columns[i] != columns[i - i % group] / group * group + i % group)
        return false;
    }
    return true;
  }

  __device__ void operator()(int64_t row) const {
    if (!passes(row)) *fails = 1;
  }
};

struct CheckRowLengths {
  const kw_index* offsets;
  int* fails;

  __device__ void operator()(int64_t row) const {
    if (offsets[row + 1] - offsets[row] > kMaxGroupedRow) *fails = 1;
  }
};

struct RecordGroupPlace {
  uint16_t* places;
  int group;

  __device__ void operator()(const ProductPattern& pattern, const Product& p) const {
    const int a_first = pattern.a.offsets[p.row];
    if (p.row % group || (p.a_position - a_first) % group) return;
    const unsigned of_row = pattern.entry_starts[a_first];
    const unsigned of_entry = pattern.entry_starts[p.a_position];
    places[of_row / (group * group) + (of_entry - of_row) / group + (p.index - of_entry)] =
        pattern.position_in_c(p) - pattern.c.offsets[p.row];
  }
};

class RowGroups {
 public:
  // False if the matrices have no such structure, or B's rows would leave most lanes idle.
  bool set_up(kw_context* ctx, const ProductPattern& pattern) {
    if (pattern.products < int64_t{kWarp / 2} * pattern.a.nnz) return false;
    group_ = has_groups(ctx, pattern, 3) ? 3 : has_groups(ctx, pattern, 2) ? 2 : 0;
    if (group_ == 0) return false;
    pattern_ = pattern;
    places_ = kw_scratch<uint16_t>(ctx, pattern.products / (group_ * group_));
    for_products(ctx, pattern, RecordGroupPlace{places_, group_});
    const int64_t wanted = kRoomOverMean * pattern.c.nnz / pattern.c.rows;
    room_ = std::clamp<int64_t>(wanted, kLeastRoom, kMostRoom);
    cudaFuncSetAttribute(kernel(), cudaFuncAttributePreferredSharedMemoryCarveout, kSharedPercent);
    return true;
  }

  void run(kw_context* ctx, kw_value* c) {
    pattern_.a = kw_a(ctx);
    pattern_.b = kw_b(ctx);
    launch(ctx, kernel(), ceil_div(pattern_.a.rows / group_, kGroupWarps), kGroupWarps * kWarp,
           kGroupWarps * group_ * room_ * sizeof(kw_value), pattern_, places_, c, room_);
  }

 private:
  static constexpr int kLeastRoom = 128, kMostRoom = 1024, kSharedPercent = 100;
  static constexpr double kRoomOverMean = 1.75;

  static bool has_groups(kw_context* ctx, const ProductPattern& pattern, int group) {
    if (pattern.a.rows % group || pattern.b.rows % group || pattern.a.nnz % (group * group))
      return false;
    int* fails = zeroed_scratch<int>(ctx, 1);
    for_indices(ctx, pattern.a.rows, CheckGroups{pattern.a, group, true, fails});
    for_indices(ctx, pattern.b.rows, CheckGroups{pattern.b, group, false, fails});
    for_indices(ctx, pattern.c.rows, CheckRowLengths{pattern.c.offsets, fails});
    return !read_back(ctx, fails);
  }

  decltype(&multiply_row_groups<2>) kernel() const {
    return group_ == 3 ? multiply_row_groups<3> : multiply_row_groups<2>;
  }

  ProductPattern pattern_ = {};
  uint16_t* places_ = nullptr;
  int group_ = 0, room_ = 0;
};

}  // namespace spgemm
