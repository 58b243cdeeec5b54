// Loops and memory for the oracle on the device. Built for a CPU, as in tests, a loop is serial.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "oracle_rules.h"

// An array on the device, laid out as the worker's `Range`.
struct Bytes {
  const void* data;
  int64_t bytes;

  template <typename T>
  const T* as() const { return static_cast<const T*>(data); }
  template <typename T>
  int64_t count() const { return bytes / sizeof(T); }
};

#ifdef __CUDACC__

template <typename Body>
__global__ void oracle_loop(int64_t count, Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

template <typename Body>
void for_each(int64_t count, Body body) {
  constexpr int64_t THREADS = 256, MOST_BLOCKS = 1 << 20;
  oracle_loop<<<std::min(count / THREADS + 1, MOST_BLOCKS), THREADS>>>(count, body);
}

inline void* try_allocate(int64_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) == cudaSuccess) return memory;
  cudaGetLastError();
  return nullptr;
}

// False if a loop before it could not be launched, or failed.
inline bool fetch(void* to, const void* from, int64_t bytes) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost) == cudaSuccess &&
         cudaPeekAtLastError() == cudaSuccess;
}

#else

template <typename Body>
void for_each(int64_t count, Body body) {
  for (int64_t i = 0; i < count; ++i) body(i);
}

inline void* try_allocate(int64_t bytes) { return std::malloc(bytes); }
inline bool fetch(void* to, const void* from, int64_t bytes) { return std::memcpy(to, from, bytes); }

#endif

template <typename T>
ANYWHERE void add_atomically(T* total, T term) {
#ifdef __CUDA_ARCH__
  atomicAdd(total, term);
#else
  *total += term;
#endif
}

// The last place in [begin, end) whose item is at most `item`, or else `begin`.
ANYWHERE inline uint32_t last_at_most(const int32_t* sorted, uint32_t begin, uint32_t end, int32_t item) {
  while (end - begin > 1) {
    const uint32_t middle = (begin + end) / 2;
    (sorted[middle] <= item ? begin : end) = middle;
  }
  return begin;
}
