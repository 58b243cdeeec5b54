// Host helpers of SpGEMM: launches, polling for the device's counts, and budgeting shared memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "spgemm_tile.cuh"

namespace spgemm {

// A failed launch is found by the next call of `check_cuda`.
template <typename Kernel, typename... Arguments>
void launch(kw_context* ctx, Kernel kernel, int blocks, int threads, int shared_bytes,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = blocks;
  config.blockDim = threads;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = kw_stream(ctx);
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Launches kernels that do not depend on each other, so that each fills the tail of the one before.
// They must hold an Overlap. The first waits for all earlier work.
class Launches {
 public:
  explicit Launches(kw_context* ctx) : ctx_(ctx) {}

  template <typename Kernel, typename... Arguments>
  void add(Kernel kernel, int blocks, int threads, int shared_bytes,
           const Arguments&... arguments) {
    if (!blocks) return;
    [[maybe_unused]] const bool follows = std::exchange(started_, true);
#ifdef __CUDA_ARCH_LIST__
    constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};  // The lowest comes first.
    if (kArchitectures[0] >= 900 && follows) {
      cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
      overlap.val.programmaticStreamSerializationAllowed = 1;
      const cudaLaunchConfig_t config{dim3(blocks),    dim3(threads), size_t(shared_bytes),
                                      kw_stream(ctx_), &overlap,      1};
      cudaLaunchKernelEx(&config, kernel, arguments...);
      return;
    }
#endif
    launch(ctx_, kernel, blocks, threads, shared_bytes, arguments...);
  }

 private:
  kw_context* const ctx_;
  bool started_ = false;
};

// For a product with no entries.
inline int zero_offsets(kw_context* ctx, const Job& job) {
  const size_t bytes = (size_t(job.a.rows) + 1) * sizeof(kw_index);
  return check_cuda(ctx, cudaMemsetAsync(job.c_offsets, 0, bytes, kw_stream(ctx)));
}

// Spins until the device has written `slot`. Now and then it looks whether a kernel has failed.
inline int await(kw_context* ctx, const volatile int64_t& slot) {
  constexpr unsigned kSpinsPerQuery = 1 << 18;
  if (check_cuda(ctx)) return 1;
  for (unsigned spins = 1; slot == Mailbox::kEmpty; ++spins) {
    if (spins % kSpinsPerQuery) continue;
    const cudaError_t state = cudaStreamQuery(kw_stream(ctx));
    if (state == cudaErrorNotReady) continue;
    if (check_cuda(ctx, state)) return 1;
    if (slot == Mailbox::kEmpty) return kw_fail(ctx, "a kernel ended without reporting its count");
  }
  std::atomic_thread_fence(std::memory_order_acquire);  // For what the device wrote before.
  return 0;
}

template <typename T>
T* zeroed_scratch(kw_context* ctx, int64_t count) {
  T* array = kw_scratch<T>(ctx, count);
  if (count) cudaMemsetAsync(array, 0, count * sizeof(T), kw_stream(ctx));
  return array;
}

inline int knob_within(kw_context* ctx, const char* name, int fallback, int least, int most) {
  return std::clamp<int64_t>(kw_knob(ctx, name, fallback), least, most);
}

struct BlockShape {
  int threads, shared_bytes;
};

// The dynamic shared memory of this device. What blocks leave of it serves as their L1 cache.
class SharedMemory {
 public:
  explicit SharedMemory(kw_context* ctx)
      : SharedMemory(knob_within(ctx, "shared_kb", 196, 32, 1024)) {}

  explicit SharedMemory(int kb) {
    int device = 0, whole = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&block_limit_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    cudaDeviceGetAttribute(&whole, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device);
    block_limit_ -= kStaticBytes;
    budget_ = std::min(whole, kb * 1024);
    budget_percent_ = 100 * budget_ / std::max(whole, 1);
  }

  // For each block, if `resident` are to share a multiprocessor.
  int share(int resident, int least) const {
    const int bytes = budget_ / resident - kReservedBytes - kStaticBytes;
    return std::min(std::max(bytes, least), block_limit_) & ~15;
  }

  // For the kernels with tiles, whose registers allow kMaxBlockThreads threads on a multiprocessor.
  BlockShape tile_shape(kw_context* ctx) const {
    return tile_shape(knob_within(ctx, "threads", 256, kWarp, kMaxBlockThreads));
  }

  BlockShape tile_shape(int wanted) const {
    int threads = kMaxBlockThreads;
    while (threads > wanted || tile_shared_bytes(threads) > block_limit_) threads /= 2;
    return {threads, share(kMaxBlockThreads / threads, tile_shared_bytes(threads))};
  }

  template <typename Kernel>
  void allow(Kernel kernel) const {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, block_limit_);
    // Unasked, the driver gives up the cache for as many blocks as the registers allow.
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, budget_percent_);
  }

 private:
  static constexpr int kReservedBytes = 1024, kStaticBytes = 768;
  int block_limit_ = 0, budget_ = 0, budget_percent_ = 0;
};

}  // namespace spgemm
