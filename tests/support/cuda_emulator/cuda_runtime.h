// The part of CUDA that the built-in kernels use, for an ordinary C++ compiler.
//
// A launch runs at once, one block after another. Launch with cudaLaunchKernelEx, and name the
// dynamic shared memory `extern __shared__ unsigned char dynamic_shared[]` at global scope.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <type_traits>

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // Static in a function, yet allowed after `extern`.

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

#define EMULATOR_VECTORS(name, T)                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                          \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                  \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

namespace emulator {

enum class Collective { kShuffle, kBallot, kMatch, kAdd, kOr, kMin, kMax };

// Waits for the lanes of `mask`. A shuffle reads from lane `source`.
int64_t warp_collective(Collective kind, unsigned mask, int64_t value, int source = 0);
// Waits for the block, and returns how many threads voted true.
int block_barrier(bool vote);
// PTX's bar.sync if `wait`, else bar.arrive.
void named_barrier(int id, int threads, bool wait);
// Blocks run in order, so a thread that keeps waiting for another block would wait for ever.
void note_waiting();
// Lets the block's other threads run, for one that polls shared memory.
void yield();
int launch(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes,
           const std::function<void()>& body);
int allow_shared_bytes(const void* kernel, int bytes);

inline int lane() { return (threadIdx.x + threadIdx.y * blockDim.x) % 32; }

template <typename T>
T shuffle(unsigned mask, T value, int source) {
  int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = warp_collective(Collective::kShuffle, mask, bits, source);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

inline void __syncthreads() { emulator::block_barrier(false); }
inline int __syncthreads_count(int vote) { return emulator::block_barrier(vote); }
inline int __syncthreads_or(int vote) { return emulator::block_barrier(vote) != 0; }
inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) { emulator::note_waiting(); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::warp_collective(emulator::Collective::kBallot, mask, vote != 0);
}
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline unsigned __match_any_sync(unsigned mask, int64_t value) {
  return emulator::warp_collective(emulator::Collective::kMatch, mask, value);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane ^ flip) / width > lane / width ? lane : lane ^ flip);
}

#define EMULATOR_REDUCTION(name, kind)                                          \
  template <typename T>                                                         \
  T name(unsigned mask, T value) {                                              \
    return T(emulator::warp_collective(emulator::Collective::kind, mask, value)); \
  }
EMULATOR_REDUCTION(__reduce_add_sync, kAdd)
EMULATOR_REDUCTION(__reduce_or_sync, kOr)
EMULATOR_REDUCTION(__reduce_min_sync, kMin)
EMULATOR_REDUCTION(__reduce_max_sync, kMax)

#define EMULATOR_ATOMIC(name, result)                    \
  template <typename T>                                  \
  T name(T* address, std::common_type_t<T> value) {      \
    const T old = *address;                              \
    *address = result;                                   \
    return old;                                          \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicMin, std::min(old, value))
EMULATOR_ATOMIC(atomicMax, std::max(old, value))
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <typename T>
T atomicCAS(T* address, std::common_type_t<T> expected, std::common_type_t<T> value) {
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

template <typename T> T __ldg(const T* address) { return *address; }
template <typename T> T __ldca(const T* address) { return *address; }
template <typename T> T __ldcg(const T* address) { return *address; }
template <typename T> T __ldcs(const T* address) { return *address; }
template <typename T> void __stcg(T* address, T value) { *address = value; }
template <typename T> void __stcs(T* address, T value) { *address = value; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << std::min(shift, 32u) >> 32;
}
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
using std::fma;
using std::signbit;

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) { return std::min<std::common_type_t<A, B>>(a, b); }
template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) { return std::max<std::common_type_t<A, B>>(a, b); }

using cudaStream_t = struct EmulatedStream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNotReady };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout,
};
enum cudaDeviceAttr {
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrL2CacheSize,
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaGetLastError();
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

inline const char* cudaGetErrorString(cudaError_t error) {
  return error ? "invalid argument" : "no error";
}
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  if (bytes) std::memset(to, byte, bytes);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  if (bytes) std::memcpy(to, from, bytes);
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int bytes) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  return cudaError_t(emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes));
}

template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  return *blocks = 2, cudaSuccess;
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  const std::tuple<Parameters...> copies(arguments...);
  return cudaError_t(emulator::launch(reinterpret_cast<const void*>(kernel), config->gridDim,
                                      config->blockDim, config->dynamicSmemBytes,
                                      [&] { std::apply(kernel, copies); }));
}
