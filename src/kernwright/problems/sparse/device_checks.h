// The checks of oracle_checks.h on the device: the exact pattern, and every entry within its bound.
// They say only whether an output passes.
#pragma once

#include "device_loops.h"

constexpr int64_t MOST_CHUNK_ENTRIES = 1 << 24;  // As in device_oracle.py.
constexpr int LANES = 8;                         // Threads that share a row of B, or of C.

struct Progress {
  bool is_wrong;
  int32_t first_row, end_row, first_entry, end_entry;  // The part of A that reaches the chunk.
};

// For a chunk of C's entries, so that a check needs little memory beside the kernel's.
struct ChunkSums {
  double sums[MOST_CHUNK_ENTRIES], magnitudes[MOST_CHUNK_ENTRIES];
  int32_t terms[MOST_CHUNK_ENTRIES];
};

template <typename Value>
struct DeviceCsr {
  explicit DeviceCsr(const Bytes* arrays)
      : offsets(arrays[0].as<int32_t>()), columns(arrays[1].as<int32_t>()), values(arrays[2].as<Value>()),
        rows(arrays[0].count<int32_t>() - 1), nnz(arrays[1].count<int32_t>()) {}

  const int32_t *offsets, *columns;
  const Value* values;
  int64_t rows, nnz;
};

// Kept for later checks. NULL where the device has no room.
template <typename T>
T* kept_memory() {
  static void* memory = nullptr;
  if (memory == nullptr) memory = try_allocate(sizeof(T));
  return static_cast<T*>(memory);
}

inline void begin_check(Progress* progress) {
  for_each(1, [=] ANYWHERE(int64_t) { *progress = {}; });
}

inline bool is_right_so_far(const Progress* progress, Progress& copy) {
  return fetch(&copy, progress, sizeof copy) && !copy.is_wrong;
}

template <typename Value>
bool is_well_formed(DeviceCsr<Value> c, int64_t cols, Progress* progress) {
  Progress seen;
  for_each(c.rows + 1, [=] ANYWHERE(int64_t row) {
    const bool rises = row == 0 ? c.offsets[0] == 0 : c.offsets[row - 1] <= c.offsets[row];
    if (!rises || (row == c.rows && c.offsets[row] != c.nnz)) progress->is_wrong = true;
  });
  if (!is_right_so_far(progress, seen)) return false;
  for_each(c.rows * LANES, [=] ANYWHERE(int64_t thread) {
    const int64_t begin = c.offsets[thread / LANES], end = c.offsets[thread / LANES + 1];
    for (int64_t at = begin + thread % LANES; at < end; at += LANES) {
      const int32_t previous = at == begin ? -1 : c.columns[at - 1];
      if (c.columns[at] <= previous || c.columns[at] >= cols) progress->is_wrong = true;
    }
  });
  return is_right_so_far(progress, seen);
}

// Neighbouring chunks share a row, so that no empty row between them is left out.
template <typename Value>
void find_rows(DeviceCsr<Value> a, DeviceCsr<Value> c, int64_t begin, int64_t end, Progress* progress) {
  for_each(1, [=] ANYWHERE(int64_t) {
    progress->first_row = begin == 0 ? 0 : last_at_most(c.offsets, 0, c.rows, begin);
    progress->end_row = last_at_most(c.offsets, 0, c.rows, end) + 1;
    progress->first_entry = a.offsets[progress->first_row];
    progress->end_entry = a.offsets[progress->end_row];
  });
}

template <typename Value>
void add_products(DeviceCsr<Value> a, DeviceCsr<Value> b, DeviceCsr<Value> c, int64_t begin, int64_t end,
                  Progress chunk, ChunkSums* out, Progress* progress) {
  for_each(int64_t{chunk.end_entry - chunk.first_entry} * LANES, [=] ANYWHERE(int64_t thread) {
    const int32_t p = chunk.first_entry + thread / LANES;
    const uint32_t row = last_at_most(a.offsets, chunk.first_row, chunk.end_row, p);
    const uint32_t row_begin = c.offsets[row], row_end = c.offsets[row + 1];
    const int64_t b_end = b.offsets[a.columns[p] + 1];
    for (int64_t q = b.offsets[a.columns[p]] + thread % LANES; q < b_end; q += LANES) {
      const int64_t at = last_at_most(c.columns, row_begin, row_end, b.columns[q]);
      if (row_begin == row_end || c.columns[at] != b.columns[q]) {
        progress->is_wrong = true;
      } else if (begin <= at && at < end) {
        const double term = double{a.values[p]} * b.values[q];
        add_atomically(out->sums + (at - begin), term);
        add_atomically(out->magnitudes + (at - begin), std::fabs(term));
        add_atomically(out->terms + (at - begin), 1);
      }
    }
  });
}

// The operands are the three arrays of A, of B and of C.
template <typename Value>
bool is_product(const Bytes* operands, int64_t cols, Tolerance tolerance, int64_t chunk_entries) {
  const DeviceCsr<Value> a(operands), b(operands + 3), c(operands + 6);
  Progress *progress = kept_memory<Progress>(), seen;
  ChunkSums* chunk = kept_memory<ChunkSums>();
  if (!progress || !chunk || c.rows != a.rows || c.nnz == 0 || operands[8].count<Value>() != c.nnz) return false;
  begin_check(progress);
  if (!is_well_formed(c, cols, progress)) return false;
  for (int64_t begin = 0, end; begin < c.nnz; begin = end) {
    end = std::min(begin + std::min(chunk_entries, MOST_CHUNK_ENTRIES), c.nnz);
    find_rows(a, c, begin, end, progress);
    if (!is_right_so_far(progress, seen)) return false;
    for_each(end - begin, [=] ANYWHERE(int64_t i) { chunk->sums[i] = chunk->magnitudes[i] = chunk->terms[i] = 0; });
    add_products(a, b, c, begin, end, seen, chunk, progress);
    const Value* actual = c.values + begin;
    for_each(end - begin, [=] ANYWHERE(int64_t i) {
      // Written so that NaN fails.
      const bool is_near = std::fabs(actual[i] - chunk->sums[i]) <= tolerance.bound(chunk->terms[i], chunk->magnitudes[i]);
      if (!is_near || chunk->terms[i] == 0) progress->is_wrong = true;
    });
  }
  return is_right_so_far(progress, seen);
}

// The operands are the three arrays of A, then X and Y.
template <typename Value>
bool is_dense_product(const Bytes* operands, int64_t cols, Tolerance tolerance) {
  const DeviceCsr<Value> a(operands);
  const Value *x = operands[3].as<Value>(), *y = operands[4].as<Value>();
  Progress *progress = kept_memory<Progress>(), seen;
  if (!progress || operands[4].count<Value>() != a.rows * cols) return false;
  begin_check(progress);
  for_each(a.rows * cols, [=] ANYWHERE(int64_t i) {
    const int64_t begin = a.offsets[i / cols], end = a.offsets[i / cols + 1], column = i % cols;
    double sum = 0, magnitude = 0;
    for (int64_t p = begin; p < end; ++p) {
      const double term = double{a.values[p]} * x[a.columns[p] * cols + column];
      sum += term;
      magnitude += std::fabs(term);
    }
    if (!(std::fabs(y[i] - sum) <= tolerance.bound(end - begin, magnitude))) progress->is_wrong = true;
  });
  return is_right_so_far(progress, seen);
}
