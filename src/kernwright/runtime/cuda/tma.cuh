// TMA, which copies boxes of a tensor from global to shared memory, and the mbarriers that count
// its bytes. Both exist from sm_90 on.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "ptx.cuh"

namespace tma {

constexpr int kRank = 4;

// A phase ends when all arrivals, and all bytes that were announced, are in.
struct Barrier {
  uint64_t word;

  __device__ uint32_t address() const { return ptx::shared_address(&word); }

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive(bool condition = true) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
            address()),
        "r"(int{condition})
        : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Waits for the end of a phase, given its parity. A new barrier has just ended an odd one.
  __device__ void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
};

// Lets TMA and wgmma see what this thread wrote to shared memory.
__device__ inline void fence_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// `at` is the box's first element, innermost axis first. What lies outside the tensor reads as 0.
__device__ inline void load(void* to, const CUtensorMap& map, int4 at, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(ptx::shared_address(to)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier.address())
      : "memory");
}

// The same for a plain range of memory, whose start and size are multiples of 16 bytes.
__device__ inline void load(void* to, const void* from, int bytes, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(ptx::shared_address(to)),
      "l"(from), "r"(bytes), "r"(barrier.address())
      : "memory");
}

// The driver's encoder, found through the runtime so that nothing links against libcuda.
inline auto tensor_map_encoder() {
  static void* const found = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return function;
  }();
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
}

// A tensor of 16-bit elements whose boxes lie in shared memory with the 128-byte swizzle. Axes go
// from the innermost, which is dense and so has no stride. Returns false if the driver refuses.
inline bool describe(CUtensorMap& map, const void* data, const cuuint64_t (&sizes)[kRank],
                     const cuuint64_t (&stride_bytes)[kRank - 1], const cuuint32_t (&box)[kRank]) {
  constexpr cuuint32_t kEveryElement[kRank] = {1, 1, 1, 1};
  const auto encode = tensor_map_encoder();
  return encode && encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, const_cast<void*>(data),
                          sizes, stride_bytes, box, kEveryElement, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

}  // namespace tma
