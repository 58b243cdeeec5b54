// The draws of oracle_draws.h, bit for bit, on the device.
#pragma once

#include "device_loops.h"

// A stored pattern with row `shift` first, less the positions `dropped`, which rise.
struct SecretPattern {
  static constexpr int MOST_DROPPED = 32;  // As in draws.py.
  const int32_t *offsets, *columns;
  int64_t rows, nnz, shift = 0;
  int dropped_count = 0;
  int32_t dropped[MOST_DROPPED] = {};
};

template <typename Value, typename Bits>
void draw_values(SecretValues secret, void* data, int64_t bytes) {
  Bits* out = static_cast<Bits*>(data);
  for_each(bytes / sizeof(Bits), [=] ANYWHERE(int64_t i) { out[i] = secret.at<Value, Bits>(i); });
}

inline void draw_offsets(SecretPattern p, int32_t* out) {
  for_each(p.rows + 1, [=] ANYWHERE(int64_t row) {
    const int64_t from = row + p.shift;
    const int64_t position = (from <= p.rows ? p.offsets[from] : p.offsets[from - p.rows] + p.nnz) - p.offsets[p.shift];
    int skipped = 0;
    for (int at = 0; at < p.MOST_DROPPED; ++at) skipped += at < p.dropped_count && p.dropped[at] < position;
    out[row] = position - skipped;
  });
}

inline void draw_columns(SecretPattern p, int32_t* out) {
  for_each(p.nnz - p.dropped_count, [=] ANYWHERE(int64_t i) {
    int32_t position = i;
    for (int at = 0; at < p.MOST_DROPPED; ++at) position += at < p.dropped_count && p.dropped[at] <= position;
    const int64_t from = int64_t{position} + p.offsets[p.shift];
    out[i] = p.columns[from < p.nnz ? from : from - p.nnz];
  });
}
