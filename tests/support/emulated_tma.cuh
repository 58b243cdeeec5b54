// Stands in for tma.cuh's loads of matrices under the CUDA emulator. A load lands at once.
#pragma once

#include "ptx.cuh"

using cuuint32_t = uint32_t;
using cuuint64_t = uint64_t;

struct CUtensorMap {
  const uint16_t* data;
  int64_t columns, rows, box_rows;
};

namespace tma {

struct Barrier {
  int phase, arrivals, missing_arrivals, missing_bytes;

  void init(int count) { *this = {0, count, count, 0}; }
  void arrive() { arrive_expecting(0); }
  void arrive_expecting(int bytes) { --missing_arrivals, receive(-bytes); }
  void receive(int bytes) {
    missing_bytes -= bytes;
    if (!missing_bytes && !missing_arrivals) ++phase, missing_arrivals = arrivals;
  }
  void wait(uint32_t parity) {
    while (phase % 2 == parity) emulator::yield();
  }
};

inline void fence_writes() {}
inline void prefetch(const CUtensorMap&) {}

inline void load(void* to, const CUtensorMap& map, int4 at, Barrier& barrier) {
  constexpr int kColumns = 64;
  for (int i = 0; i < map.box_rows * kColumns; i += 8) {
    const int64_t row = at.y + i / kColumns, column = at.x + i % kColumns;
    const uint4* from = reinterpret_cast<const uint4*>(map.data);
    const bool inside = 0 <= row && row < map.rows && column < map.columns;
    static_cast<uint4*>(to)[i / 8 ^ i / kColumns % 8] =
        inside ? from[(row * map.columns + column) / 8] : uint4{};
  }
  barrier.receive(map.box_rows * kColumns * sizeof(uint16_t));
}

inline void load(void* to, const void* from, int bytes, Barrier& barrier) {
  std::memcpy(to, from, bytes);
  barrier.receive(bytes);
}

inline bool describe(CUtensorMap& map, const void* data, const cuuint64_t (&sizes)[4],
                     const cuuint64_t (&)[3], const cuuint32_t (&box)[4]) {
  map = {static_cast<const uint16_t*>(data), int64_t(sizes[0]), int64_t(sizes[1]), box[1]};
  return sizes[1] > 0;
}

}  // namespace tma
