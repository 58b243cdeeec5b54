// Block scans and reductions, and an arena allocator for dynamic shared memory.
#pragma once

#include <climits>
#include <cstdint>
#include <type_traits>

#include "kw_sparse.h"
#include "launch.cuh"
#include "memory_access.cuh"
#include "warp.cuh"

static_assert(std::is_same_v<kw_index, int32_t>, "positions and columns are held in ints");

namespace spgemm {

__device__ inline int thread_id() { return threadIdx.x; }
__device__ inline int thread_count() { return blockDim.x; }
__device__ inline int warp_count() { return blockDim.x / kWarp; }

// Rounded up. A block's size is a power of two, which spares a division.
__device__ inline int per_thread(unsigned count) {
  return (count + blockDim.x - 1) >> (31 - __clz(blockDim.x));
}

// Keeps `array + offset` in registers. Otherwise every predicated load fetches the kernel's
// parameter again.
template <typename T>
__device__ inline const T* offset_in_registers(const T* array, int offset) {
  array += offset;
#ifdef __CUDA_ARCH__
  asm("" : "+l"(array));
#endif
  return array;
}

// While it lives in all blocks of a kernel, the next launch may start beside that kernel (from
// sm_90 on). A kernel that was so started does not end before the one ahead of it.
struct Overlap {
  __device__ Overlap() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

  __device__ ~Overlap() {
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x == gridDim.x - 1) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }
};

// Hands out dynamic shared memory. A copy hands out the same bytes again.
struct SharedArena {
  int free_bytes;
  int used_bytes = 0;

  template <typename T>
  __device__ T* take(int count) {
    T* array = reinterpret_cast<T*>(dynamic_shared + used_bytes);
    const int bytes = (count * int(sizeof(T)) + 15) & ~15;
    used_bytes += bytes;
    free_bytes -= bytes;
    return array;
  }
};

// For arrays from an arena, whose sizes are rounded up to 16 bytes.
__device__ inline void zero_shared(void* array, int bytes) {
#pragma unroll 1
  for (int at = thread_id() * 16; at < bytes; at += thread_count() * 16) {
    *reinterpret_cast<uint4*>(static_cast<char*>(array) + at) = make_uint4(0, 0, 0, 0);
  }
}

struct Scan {
  unsigned before, total;
};

// The block collectives contain one barrier. A barrier must also separate two uses of the same one.
template <int kCount>
__device__ inline void block_scan(const unsigned (&values)[kCount], Scan (&scans)[kCount]) {
  __shared__ unsigned warp_sums[kCount][kWarp];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const unsigned inclusive = warp_inclusive_sum(values[i]);
    if (lane_id() == kWarp - 1) warp_sums[i][warp_id()] = inclusive;
    scans[i].before = inclusive - values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const unsigned sum = lane_id() < warp_count() ? warp_sums[i][lane_id()] : 0;
    scans[i].before += __reduce_add_sync(kAllLanes, lane_id() < warp_id() ? sum : 0);
    scans[i].total = __reduce_add_sync(kAllLanes, sum);
  }
}

__device__ inline Scan block_scan(unsigned value) {
  Scan scans[1];
  block_scan<1>({value}, scans);
  return scans[0];
}

// An inclusive range of columns.
struct Span {
  int first = INT_MAX, last = -1;

  __device__ void include(int column) {
    first = min(first, column);
    last = max(last, column);
  }
};

// The union of the threads' spans, or column 0 alone if all are empty.
__device__ inline Span block_span(Span own) {
  __shared__ int2 warp_spans[kWarp];
  const int first = __reduce_min_sync(kAllLanes, own.first);
  const int last = __reduce_max_sync(kAllLanes, own.last);
  if (lane_id() == 0) warp_spans[warp_id()] = make_int2(first, last);
  __syncthreads();
  const int2 span = warp_spans[min(lane_id(), warp_count() - 1)];
  const Span all{__reduce_min_sync(kAllLanes, span.x), __reduce_max_sync(kAllLanes, span.y)};
  return all.last < 0 ? Span{0, 0} : all;
}

// The last index in [0, count) whose value is at most `limit`. The first value must be.
template <typename T>
__device__ inline int last_at_most(const T* sorted, int count, T limit) {
  int found = 0;
#pragma unroll 1
  while (count > 1) {
    const int half = count >> 1;
    if (sorted[found + half] <= limit) found += half;
    count -= half;
  }
  return found;
}

}  // namespace spgemm
