// Stands in for the templates' ptx.cuh under the CUDA emulator, following the PTX manual's layouts.
// A copy lands only when it is awaited, and poisons its target until then.
#pragma once

#include <vector>

#include "cuda_runtime.h"

extern __shared__ unsigned char dynamic_shared[];

inline float __uint_as_float(uint32_t bits) {
  float x;
  return std::memcpy(&x, &bits, sizeof x), x;
}
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
#define __logf logf
#define __fdividef(x, y) ((x) / (y))

namespace ptx {

struct bf16 {
  uint16_t bits;

  bf16() = default;
  explicit bf16(float x) {
    uint32_t wide;
    std::memcpy(&wide, &x, sizeof x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return __uint_as_float(uint32_t{bits} << 16); }
};

struct Fragments {
  uint32_t r[4];
};

template <typename T>
T& dynamic_shared() {
  return *reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(::dynamic_shared) + 1023) & -1024);
}

// Every lane's value. Two buffers take turns, so that one meeting of the warp is enough.
template <typename T>
const T* gather(const T& own) {
  static T values[2][1024];
  static bool turn[1024];
  T* all = values[turn[threadIdx.x] ^= 1];
  all[threadIdx.x] = own;
  __syncwarp();
  return all + threadIdx.x / 32 * 32;
}

inline Fragments load_either(const bf16* row, bool transposed) {
  struct alignas(16) Row {
    uint16_t at[8];
  };
  const Row* rows = gather(*reinterpret_cast<const Row*>(row));
  const int g = emulator::lane() / 4, t = emulator::lane() % 4 * 2;
  Fragments f;
  for (int m = 0; m < 4; ++m, rows += 8) {
    f.r[m] = transposed ? rows[t].at[g] | uint32_t{rows[t + 1].at[g]} << 16
                        : rows[g].at[t] | uint32_t{rows[g].at[t + 1]} << 16;
  }
  return f;
}
inline Fragments load_matrices(const bf16* row) { return load_either(row, false); }
inline Fragments load_transposed(const bf16* row) { return load_either(row, true); }

inline uint32_t transpose(uint32_t matrix) {
  const uint32_t* all = gather(matrix);
  const int g = emulator::lane() / 4, t = emulator::lane() % 4 * 2;
  const auto at = [&](int row) { return all[row * 4 + g / 2] >> g % 2 * 16 & 0xffff; };
  return at(t) | at(t + 1) << 16;
}

[[gnu::no_sanitize("address", "undefined")]] inline void mma(float (&c)[4], const Fragments& a,
                                                             uint32_t b0, uint32_t b1) {
  struct Operands {
    float a[2][4], b[4];  // By row, this lane's four places along k.
  } own;
  for (int k = 0; k < 4; ++k) {
    const uint32_t pairs[] = {a.r[k / 2 * 2], a.r[k / 2 * 2 + 1], k / 2 ? b1 : b0};
    float* targets[] = {&own.a[0][k], &own.a[1][k], &own.b[k]};
    for (int i = 0; i < 3; ++i)
      *reinterpret_cast<uint32_t*>(targets[i]) = pairs[i] >> k % 2 * 16 << 16;
  }
  const Operands* all = gather(own);
  const int g = emulator::lane() / 4, t = emulator::lane() % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    for (int quad = 0; quad < 4; ++quad) {
      const float *row = all[g * 4 + quad].a[i / 2], *column = all[(t + i % 2) * 4 + quad].b;
      c[i] += row[0] * column[0] + row[1] * column[1] + row[2] * column[2] + row[3] * column[3];
    }
  }
}

inline uint32_t pack(float low, float high) {
  return bf16(low).bits | uint32_t{bf16(high).bits} << 16;
}

inline uint32_t pack_float16(float low, float high) {
  const _Float16 pair[] = {_Float16(low), _Float16(high)};
  return __builtin_bit_cast(uint32_t, pair);
}

inline float2 unpack_float16(uint32_t pair) {
  const auto wide = [](uint16_t bits) { return float(__builtin_bit_cast(_Float16, bits)); };
  return {wide(pair), wide(pair >> 16)};
}

inline float exp2(float x) { return std::exp2(x); }
inline float reciprocal(float x) { return 1 / x; }

struct Copy {
  uint4 *to, value;
};
inline std::vector<Copy> pending[1024];

inline void copy_async(void* shared, const void* global, bool read) {
  uint4* to = static_cast<uint4*>(shared);
  pending[threadIdx.x].push_back({to, read ? *static_cast<const uint4*>(global) : uint4{}});
  *to = {~0u, ~0u, ~0u, ~0u};
}

inline void await_copies() {
  for (const Copy& copy : pending[threadIdx.x]) *copy.to = copy.value;
  pending[threadIdx.x].clear();
}

inline std::vector<std::vector<Copy>> committed[1024];

inline void commit_copies() {
  committed[threadIdx.x].push_back(std::move(pending[threadIdx.x]));
  pending[threadIdx.x].clear();
}

template <int Later>
void await_copy_groups() {
  for (auto& groups = committed[threadIdx.x]; groups.size() > Later; groups.erase(groups.begin()))
    for (const Copy& copy : groups.front()) *copy.to = copy.value;
}

inline void barrier_arrive(int id, int threads, bool condition = true) {
  if (condition) emulator::named_barrier(id, threads, false);
}
inline void barrier_wait(int id, int threads) { emulator::named_barrier(id, threads, true); }

template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes,
                   cudaStream_t stream, const Arguments& arguments) {
  shared_bytes += 1024;  // For aligning it.
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), size_t(shared_bytes), stream};
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

}  // namespace ptx
