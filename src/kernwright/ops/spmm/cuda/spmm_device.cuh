// Device helpers of SpMV and SpMM: cp.async, padding, and sums of rows split across blocks.
#pragma once

#include "kw_sparse.h"
#include "launch.cuh"
#include "memory_access.cuh"
#include "warp.cuh"

static_assert(std::is_same_v<kw_index, int32_t>, "the formats pack 32-bit indices");

namespace {

constexpr int kWordBytes = 16;  // The widest load.
constexpr int kValuesPerWord = kWordBytes / sizeof(kw_value);

// A weaker keep_order, which is lost where the compiler knows that the warp is converged.
__device__ __forceinline__ void finish_issuing_loads() { __syncwarp(); }

// Starts a copy of one word from global to shared memory, which passes through no register.
__device__ __forceinline__ void copy_async(int4* to, const void* from) {
#ifdef __CUDA_ARCH__
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
#else
  *to = *static_cast<const int4*>(from);
#endif
}

// Waits for this thread's copies.
__device__ __forceinline__ void await_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// As load_streaming, but it leaves all of L1 to other data.
template <typename T>
__device__ __forceinline__ T load_past_l1(const void* from) {
#ifdef __CUDA_ARCH__
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  if constexpr (sizeof(T) == sizeof(double2)) {
    double2 word;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v2.f64 {%0, %1}, [%2], %3;"
                 : "=d"(word.x), "=d"(word.y)
                 : "l"(from), "l"(policy));
    return bit_cast<T>(word);
  } else {
    int2 word;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v2.b32 {%0, %1}, [%2], %3;"
                 : "=r"(word.x), "=r"(word.y)
                 : "l"(from), "l"(policy));
    return bit_cast<T>(word);
  }
#else
  return load_streaming<T>(from);
#endif
}

using ValueBits = std::conditional_t<sizeof(kw_value) == 8, unsigned long long, unsigned>;

// Padding is stored as -0 and never multiplied, so that an infinity in X reaches only the rows
// that use it. A stored -0 becomes +0, which changes no sum that starts from +0.
constexpr kw_value kPadding = -kw_value{0};
constexpr ValueBits kPaddingBits = ValueBits{1} << (8 * sizeof(kw_value) - 1);

__host__ __device__ inline kw_value without_negative_zero(kw_value value) {
  return value == 0 ? 0 : value;
}

__device__ __forceinline__ bool is_padding(kw_value value) {
  return bit_cast<ValueBits>(value) == kPaddingBits;
}

// One block's share of a row that is too long for a block.
struct Piece {
  int index, count;
};

// A NaN that memset can write.
constexpr ValueBits kEmptySlot = ~ValueBits{0};

// Reduces the pieces of a row, and returns true in the one thread that ends with the total.
//
// Pieces meet in pairs, up a binary tree: the first to reach a slot leaves its sum there, and the
// second takes it on. The sum travels in the atomic itself, so nothing waits and no fence is
// needed, and the order of the additions is fixed. Each piece has a slot, empty between calls.
__device__ __forceinline__ bool join_pieces(kw_value& sum, Piece piece, ValueBits* own_slot,
                                            int64_t slot_stride) {
#pragma unroll 1
  for (int half = 1; half < piece.count; half *= 2) {
    const int right = (piece.index & -half) | half;
    if (right >= piece.count) continue;
    ValueBits* slot = own_slot + (right - piece.index) * slot_stride;
    const ValueBits own = bit_cast<ValueBits>(sum);
    const ValueBits other = atomicExch(slot, own == kEmptySlot ? kEmptySlot >> 1 : own);
    if (other == kEmptySlot) return false;
    *slot = kEmptySlot;
    sum += bit_cast<kw_value>(other);
  }
  return true;
}

}  // namespace
