// wgmma: Hopper's asynchronous warpgroup matrix multiply, which reads its right operand straight
// from shared memory. It exists only in builds for sm_90a.
#pragma once

#include "mma_tiles.cuh"

namespace wgmma {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// For a tile with the 128-byte swizzle, whose groups of eight rows follow each other.
__device__ inline uint64_t matrix_descriptor(const ptx::bf16* first, uint32_t panel_bytes) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62, kGroupBytes = 1024;
  const uint32_t low = ptx::shared_address(first) >> 4 | panel_bytes >> 4 << 16;
  return kSwizzled | kGroupBytes >> 4 << 32 | low;
}

#define WARPGROUP_TILE(t) "+f"(t[0]), "+f"(t[1]), "+f"(t[2]), "+f"(t[3])
#define WARPGROUP_BLOCK(b) WARPGROUP_TILE(b.tile[0]), WARPGROUP_TILE(b.tile[1])
#define WARPGROUP_LEFT(a) "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3])

// c (64×32) = a · (32 rows of `b`)ᵀ, plus c if `add`.
__device__ inline void multiply(tiles::Block (&c)[2], const ptx::Fragments& a, uint64_t b,
                                bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %21, 0;"
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, "
      "{%16,%17,%18,%19}, %20, add, 1, 1, 0; }"
      : WARPGROUP_BLOCK(c[0]), WARPGROUP_BLOCK(c[1])
      : WARPGROUP_LEFT(a), "l"(b), "r"(int{add}));
}

// The same for 64 rows of `b`. It takes little longer, since both wait for `a` to be read.
__device__ inline void multiply(tiles::Block (&c)[4], const ptx::Fragments& a, uint64_t b,
                                bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
      " %16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "
      "{%32,%33,%34,%35}, %36, add, 1, 1, 0; }"
      : WARPGROUP_BLOCK(c[0]), WARPGROUP_BLOCK(c[1]), WARPGROUP_BLOCK(c[2]), WARPGROUP_BLOCK(c[3])
      : WARPGROUP_LEFT(a), "l"(b), "r"(int{add}));
}

// c (64×128) += a · (16 rows of `b`).
__device__ inline void multiply(tiles::Block (&c)[8], const ptx::Fragments& a, uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
      " %16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
      " %32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"
      " %48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
      "{%64,%65,%66,%67}, %68, 1, 1, 1, 1;"
      : WARPGROUP_BLOCK(c[0]), WARPGROUP_BLOCK(c[1]), WARPGROUP_BLOCK(c[2]), WARPGROUP_BLOCK(c[3]),
        WARPGROUP_BLOCK(c[4]), WARPGROUP_BLOCK(c[5]), WARPGROUP_BLOCK(c[6]), WARPGROUP_BLOCK(c[7])
      : WARPGROUP_LEFT(a), "l"(b));
}

// Keeps the compiler from moving any use of the blocks across this point.
template <int Count>
__device__ inline void fence_registers(tiles::Block (&blocks)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : WARPGROUP_BLOCK(blocks[i])::"memory");
}

template <int Count>
__device__ inline void fence_registers(ptx::Fragments (&operands)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+r"(operands[i / 4].r[i % 4])::"memory");
}

// Has the members of tiles::WarpMma, but returns before the work is done.
struct WarpgroupMma {
  unsigned lane;

  // Moves registers between a block's warpgroups. All warps of one must call the same.
  template <int Count>
  __device__ static void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  }
  template <int Count>
  __device__ static void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
  }

  __device__ static void fence_writes() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  template <int Count, int Rows>
  __device__ void with_rows(tiles::Block (&c)[Count], ptx::Fragments (&a)[8],
                            const tiles::Tile<2, Rows>& b) const {
    fence_registers(a);
    fence_registers(c);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    const uint64_t first = matrix_descriptor(b.at(0, 0), 0);
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      multiply(c, a[step], first + b.offset(0, step * 16) / tiles::kVector, step > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Steps, int Rows>
  __device__ void add_rows(tiles::Block (&c)[8], ptx::Fragments (&a)[Steps],
                           const tiles::Tile<2, Rows>& b) const {
    fence_registers(a);
    fence_registers(c);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    const uint64_t first = matrix_descriptor(b.at(0, 0), sizeof b / 2);
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      multiply(c, a[step], first + b.offset(step * 16, 0) / tiles::kVector);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  template <int Later, int Count>
  __device__ void finish(tiles::Block (&c)[Count]) const {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
    fence_registers(c);
  }
};
#else
using WarpgroupMma = tiles::WarpMma;
#endif

}  // namespace wgmma
