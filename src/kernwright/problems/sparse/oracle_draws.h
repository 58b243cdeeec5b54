// Draws secret values and patterns.
#pragma once

#include <cstring>

#include "oracle_common.h"
#include "oracle_rules.h"

#pragma GCC visibility push(default)
extern "C" {

int draw_values(int threads, int value_bytes, void* out, int64_t count, uint64_t key,
                uint64_t second_key, int lowest_exponent) {
  const SecretValues secret{key, second_key, lowest_exponent};
  return parallel_ranges(count, threads, [=](int64_t begin, int64_t end) {
    const SecretValues own = secret;  // No store can change this copy, so the loops vectorize.
    if (value_bytes == sizeof(double))
      for (int64_t i = begin; i < end; ++i) static_cast<uint64_t*>(out)[i] = own.at<double, uint64_t>(i);
    else
      for (int64_t i = begin; i < end; ++i) static_cast<uint32_t*>(out)[i] = own.at<float, uint32_t>(i);
  });
}

// Copies a pattern so that row `shift` comes first. `dropped` lists, in rising order, the
// positions in that rotated pattern to leave out, and ends with a sentinel equal to nnz.
int draw_pattern(int threads, const Csr* source, int64_t shift, const int64_t* dropped,
                 int32_t* offsets, int32_t* columns) {
  const int64_t rows = source->rows, nnz = source->nnz, start = source->offsets[shift];
  parallel_ranges(rows + 1, threads, [=](int64_t begin, int64_t end) {
    int64_t skipped = 0;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t from = row + shift;
      const int64_t position =
          (from <= rows ? source->offsets[from] : source->offsets[from - rows] + nnz) - start;
      while (dropped[skipped] < position) ++skipped;
      offsets[row] = position - skipped;
    }
  });
  return parallel_ranges(nnz, threads, [=](int64_t position, int64_t end) {
    for (int64_t skipped = 0; position < end;) {
      while (dropped[skipped] < position) ++skipped;
      const int64_t from = (position + start) % nnz;
      const int64_t run = std::min(std::min(end, dropped[skipped]) - position, nnz - from);
      std::memcpy(columns + position - skipped, source->columns + from, run * sizeof(int32_t));
      position += std::max<int64_t>(run, 1);
    }
  });
}

}  // extern "C"
#pragma GCC visibility pop
