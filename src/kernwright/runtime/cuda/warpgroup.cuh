// A warpgroup's instructions: wgmma on 16-bit operands of any width, and trading registers with
// other warpgroups. They exist only in builds for sm_90a.
#pragma once

#include "ptx.cuh"

namespace warpgroup {

constexpr int kWarps = 4, kThreads = 128;
constexpr int kRows = 64, kDepth = 16;  // M and K of one wgmma.
constexpr int kPanelColumns = 64, kPanelRowBytes = 128;
constexpr int kVector = 8, kPanelVectors = kPanelColumns / kVector;  // A vector has 16 bytes.

// Where a row's vector lies in its panel, in bytes.
__device__ inline int swizzled(int row, int vector) {
  return row * kPanelRowBytes + ((vector ^ row) & (kPanelVectors - 1)) * sizeof(uint4);
}

// An operand in shared memory. It is made of panels of 64 columns with the 128-byte swizzle, which
// start at multiples of 1,024 bytes.
struct Operand {
  uint32_t low;

  // `panel_bytes` apart lie the panels that one transposed operand spans.
  __device__ static Operand at(const void* first, uint32_t panel_bytes = 0) {
    return {ptx::shared_address(first) >> 4 | panel_bytes >> 4 << 16};
  }

  __device__ Operand operator+(uint32_t bytes) const { return {low + (bytes >> 4)}; }

  __device__ uint64_t descriptor() const {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62, kEightRows = 8 * kPanelRowBytes;
    return kSwizzled | kEightRows >> 4 << 32 | low;
  }
};

#define WGMMA_LIST_32 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_LIST_64 WGMMA_LIST_32 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_LIST_96 WGMMA_LIST_64 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79," \
  "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_LIST_128 WGMMA_LIST_96 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
  "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_FOUR(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define WGMMA_16(i) WGMMA_FOUR(i), WGMMA_FOUR(i + 4), WGMMA_FOUR(i + 8), WGMMA_FOUR(i + 12)
#define WGMMA_SUMS_32 WGMMA_16(0), WGMMA_16(16)
#define WGMMA_SUMS_64 WGMMA_SUMS_32, WGMMA_16(32), WGMMA_16(48)
#define WGMMA_SUMS_96 WGMMA_SUMS_64, WGMMA_16(64), WGMMA_16(80)
#define WGMMA_SUMS_128 WGMMA_SUMS_96, WGMMA_16(96), WGMMA_16(112)
#define WGMMA_TYPED(type, n, count, operands, ...)                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" WGMMA_LIST_##count "}, " operands ";"                      \
               : WGMMA_SUMS_##count                                            \
               : __VA_ARGS__)
#define WGMMA(...) \
  if constexpr (kFloat16) WGMMA_TYPED("f16", __VA_ARGS__); else WGMMA_TYPED("bf16", __VA_ARGS__)
#define WGMMA_WIDTH(n, count, x0, x1, x2, x3, x4, x5, x6)                                       \
  template <bool kFloat16, bool kAdd, bool kTransposed = false>                                 \
  __device__ inline void multiply(float (&c)[count], const ptx::Fragments& a, Operand b) {      \
    WGMMA(n, count, "{%" #x0 ",%" #x1 ",%" #x2 ",%" #x3 "}, %" #x4 ", %" #x5 ", 1, 1, %" #x6,   \
          "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "l"(b.descriptor()),              \
          "n"(int{kAdd}), "n"(int{kTransposed}));                                               \
  }                                                                                             \
  template <bool kFloat16, bool kAdd>                                                           \
  __device__ inline void multiply(float (&c)[count], Operand a, Operand b) {                    \
    WGMMA(n, count, "%" #x0 ", %" #x1 ", %" #x2 ", 1, 1, 0, 0", "l"(a.descriptor()),            \
          "l"(b.descriptor()), "n"(int{kAdd}));                                                 \
  }

// Starts c (64×n) = a (64×16) · b, plus c if kAdd. The rows of `b` in memory are c's columns, or
// with kTransposed the 16 terms. Each warp has 16 rows, laid out as n / 8 results of ptx::mma.
WGMMA_WIDTH(64, 32, 32, 33, 34, 35, 36, 37, 38)
WGMMA_WIDTH(128, 64, 64, 65, 66, 67, 68, 69, 70)
WGMMA_WIDTH(192, 96, 96, 97, 98, 99, 100, 101, 102)
WGMMA_WIDTH(256, 128, 128, 129, 130, 131, 132, 133, 134)

// Keeps the compiler from moving any use of the registers across this point.
template <int kCount>
__device__ inline void pin(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
__device__ inline void pin(ptx::Fragments (&operands)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(operands[i / 4].r[i % 4])::"memory");
}

// A group of products stands between `begin` and `commit`.
template <typename... Registers>
__device__ inline void begin(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all groups but the last kLater, which gives their registers back.
template <int kLater, typename... Registers>
__device__ inline void finish(Registers&... registers) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLater) : "memory");
  (pin(registers), ...);
}

template <int kCount>
__device__ inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// The inverse of ptx::load_matrices.
__device__ inline void store_matrices(void* row, const ptx::Fragments& f) {
  const uint32_t address = ptx::shared_address(row);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
               "r"(f.r[0]), "r"(f.r[1]), "r"(f.r[2]), "r"(f.r[3])
               : "memory");
}

}  // namespace warpgroup
