// Programmatic dependent launch: from sm_90 on, a kernel starts while the one before it still runs.
#pragma once

#include <cuda_runtime.h>

#include "ptx.cuh"

// These two serve kernels of one call whose blocks do not all depend on each other.
__device__ inline void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_predecessor_only() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Every block must call this before it touches memory that the previous kernel may use. The next
// kernel is let in only then, so it never overlaps any but this one.
__device__ inline void await_predecessor() {
  await_predecessor_only();
  admit_successor();
}

// One thread prefetches a range into L2, which is safe at any time. Its start and size are
// multiples of 16 bytes.
__device__ inline void prefetch_bulk(const void* from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

template <typename Arguments>
cudaError_t launch_dependent(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes,
                             cudaStream_t stream, const Arguments& arguments) {
#ifdef __CUDA_ARCH_LIST__
  constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};  // The lowest comes first.
  if constexpr (kArchitectures[0] >= 900) {
    // Two kernels share a multiprocessor only if they agree on how much of its cache is shared.
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                         cudaSharedmemCarveoutMaxShared);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), size_t(shared_bytes),
                                    stream,       &overlap,      1};
    cudaLaunchKernelEx(&config, kernel, arguments);
    return cudaGetLastError();
  }
#endif
  return ptx::launch(kernel, blocks, threads, shared_bytes, stream, arguments);
}
