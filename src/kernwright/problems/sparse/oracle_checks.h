// Checks outputs against sums in float64, and finds the first wrong entry.
#pragma once

#include <cmath>
#include <mutex>

#include "oracle_common.h"
#include "oracle_rules.h"

enum Fault : int64_t { NONE, BAD_OFFSETS, OUT_OF_RANGE, UNSORTED, MISSING, SPURIOUS, WRONG_VALUE };

struct Finding {
  Fault fault = NONE;
  int64_t row = 0, column = 0;
  int64_t detail = 0;  // The row's end, the previous column or the number of terms.
  double expected = 0, actual = 0, bound = 0;
};

namespace {

constexpr int64_t PREFETCH_AHEAD = 8;  // Entries of A. Short rows of B are bound by latency.

// Runs check_row(row) -> Finding over all rows and keeps the finding of the lowest row.
template <typename MakeCheck>
int first_finding(int64_t rows, int threads, Finding* first, MakeCheck make_check) {
  std::mutex mutex;
  *first = {};
  return parallel(rows, threads, [&] {
    return [&, check_row = make_check()](int64_t begin, int64_t end) mutable {
      for (int64_t row = begin; row < end; ++row) {
        const Finding found = check_row(row);
        if (found.fault == NONE) continue;
        std::lock_guard<std::mutex> lock(mutex);
        if (first->fault == NONE || row < first->row) *first = found;
        return false;
      }
      return true;
    };
  });
}

struct Entry {
  double sum, magnitude;
  int32_t column, terms;

  void add(double term) {
    sum += term;
    magnitude += std::fabs(term);
    terms += 1;
  }
};

inline Finding compare(const Entry& entry, double value, const Tolerance& tolerance, int64_t row) {
  const double error = std::fabs(value - entry.sum);
  if (error <= tolerance.root * entry.magnitude) return {};  // Most entries need no square root.
  const double bound = tolerance.bound(entry.terms, entry.magnitude);
  if (error <= bound) return {};  // Written so that NaN fails.
  return {WRONG_VALUE, row, entry.column, entry.terms, entry.sum, value, bound};
}

struct Workspace {
  int64_t cols = -1;
  Table place{nullptr, &std::free};  // Stale cells do no harm: `entries` confirms each place.
  std::vector<Entry> entries;
};

// Workspaces outlive a check, so that later checks fault no pages in.
class Lease {
 public:
  explicit Lease(int64_t cols) {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      if (!idle_.empty()) space_ = std::move(idle_.back()), idle_.pop_back();
    }
    if (!space_) space_ = std::make_unique<Workspace>();
    if (space_->cols < cols) space_->place = zeroed_table(cols), space_->cols = cols;
  }
  Lease(Lease&&) = default;
  ~Lease() {
    std::lock_guard<std::mutex> lock(mutex_);
    if (space_) idle_.push_back(std::move(space_));
  }
  Workspace& operator*() const { return *space_; }

 private:
  static inline std::mutex mutex_;
  static inline std::vector<std::unique_ptr<Workspace>> idle_;
  std::unique_ptr<Workspace> space_;
};

// The kernel's process may still be writing, so an index is read once and that copy is used.
int32_t read_once(const int32_t* index) { return *static_cast<const volatile int32_t*>(index); }

constexpr int32_t NOTHING_MISSING = -1;

// Checks a row of C. walk(find) adds each term to the entry find(column), and returns the first
// column for which that is NULL, if that is a fault. With `exact`, so is an entry with no term.
template <typename Value, typename Walk>
Finding check_sparse_row(const Csr& c, const Tolerance& tolerance, int64_t row, bool exact,
                         Workspace& space, Walk walk) {
  const int64_t begin = read_once(c.offsets + row), end = read_once(c.offsets + row + 1);
  if (begin < 0 || end < begin || end > c.nnz || end - begin > c.cols)
    return {BAD_OFFSETS, row, begin, end};
  const uint32_t length = end - begin;
  if (space.entries.size() < length) space.entries.resize(length);
  Entry* const entries = space.entries.data();
  uint32_t* const place = space.place.get();

  int32_t previous = -1;
  for (uint32_t i = 0; i < length; ++i) {
    const int32_t column = read_once(c.columns + begin + i);
    if (column < 0 || column >= c.cols) return {OUT_OF_RANGE, row, column};
    if (column <= previous) return {UNSORTED, row, column, previous};
    entries[i] = {0, 0, column, 0};
    place[column] = i;
    previous = column;
  }

  const int32_t missing = walk([=](int32_t column) {
    const uint32_t i = place[column];
    return i < length && entries[i].column == column ? entries + i : nullptr;
  });
  if (missing != NOTHING_MISSING) return {MISSING, row, missing};

  const Value* actual = static_cast<const Value*>(c.values) + begin;
  for (uint32_t i = 0; i < length; ++i) {
    const Entry& entry = entries[i];
    if (exact && entry.terms == 0) return {SPURIOUS, row, entry.column};
    if (const Finding found = compare(entry, actual[i], tolerance, row); found.fault) return found;
  }
  return {};
}

// With `masked`, C's pattern is given, and products outside it do not count.
template <typename Value>
Finding check_product_row(const Csr& a, const Csr& b, const Csr& c, const Tolerance& tolerance,
                          int64_t row, bool masked, Workspace& space) {
  const auto* a_values = static_cast<const Value*>(a.values);
  const auto* b_values = static_cast<const Value*>(b.values);
  const int32_t* const b_columns = b.columns;
  return check_sparse_row<Value>(c, tolerance, row, !masked, space, [&](auto find) {
    for (int64_t p = a.offsets[row]; p < a.offsets[row + 1]; ++p) {
      if (p + 2 * PREFETCH_AHEAD < a.nnz) {
        __builtin_prefetch(b.offsets + a.columns[p + 2 * PREFETCH_AHEAD]);
        const int64_t soon = b.offsets[a.columns[p + PREFETCH_AHEAD]];
        __builtin_prefetch(b_columns + soon);
        __builtin_prefetch(b_values + soon);
      }
      const double factor = a_values[p];
      const int64_t b_end = b.offsets[a.columns[p] + 1];
      for (int64_t q = b.offsets[a.columns[p]]; q < b_end; ++q) {
        if (Entry* entry = find(b_columns[q])) {
          entry->add(factor * b_values[q]);
        } else if (!masked) {
          return b_columns[q];
        }
      }
    }
    return NOTHING_MISSING;
  });
}

// Leaves a row of A·B in the workspace's first entries, in no order, and returns their number.
template <typename Value>
uint32_t sum_row(const Csr& a, const Csr& b, int64_t row, Workspace& space) {
  uint32_t length = 0;
  for (int64_t p = a.offsets[row]; p < a.offsets[row + 1]; ++p) {
    const double factor = static_cast<const Value*>(a.values)[p];
    for (int64_t q = b.offsets[a.columns[p]]; q < b.offsets[a.columns[p] + 1]; ++q) {
      uint32_t& i = space.place[b.columns[q]];
      if (i >= length || space.entries[i].column != b.columns[q]) {
        if (space.entries.size() == length) space.entries.emplace_back();
        space.entries[i = length++] = {0, 0, b.columns[q], 0};
      }
      space.entries[i].add(factor * static_cast<const Value*>(b.values)[q]);
    }
  }
  return length;
}

// A term is a product r·a·p, so the bound holds for either association.
template <typename Value>
Finding check_triple_row(const Csr& r, const Csr& a, const Csr& p, const Csr& c,
                         const Tolerance& tolerance, int64_t row, Workspace& ra, Workspace& space) {
  const uint32_t length = sum_row<Value>(r, a, row, ra);
  return check_sparse_row<Value>(c, tolerance, row, true, space, [&](auto find) {
    for (uint32_t i = 0; i < length; ++i) {
      const Entry& left = ra.entries[i];
      for (int64_t q = p.offsets[left.column]; q < p.offsets[left.column + 1]; ++q) {
        Entry* entry = find(p.columns[q]);
        if (!entry) return p.columns[q];
        const double factor = static_cast<const Value*>(p.values)[q];
        entry->sum += left.sum * factor;
        entry->magnitude += left.magnitude * std::fabs(factor);
        entry->terms = std::min<int64_t>(int64_t{entry->terms} + left.terms, INT32_MAX);
      }
    }
    return NOTHING_MISSING;
  });
}

template <typename Value>
Finding check_sampled_row(const Csr& c, const void* x_data, const void* y_data, int64_t width,
                          const Tolerance& tolerance, int64_t row) {
  const Value* x = static_cast<const Value*>(x_data) + row * width;
  for (int64_t p = c.offsets[row]; p < c.offsets[row + 1]; ++p) {
    const Value* y = static_cast<const Value*>(y_data) + c.columns[p] * width;
    Entry entry{0, 0, c.columns[p], 0};
    for (int64_t k = 0; k < width; ++k) entry.add(double{x[k]} * y[k]);
    const Finding found = compare(entry, static_cast<const Value*>(c.values)[p], tolerance, row);
    if (found.fault) return found;
  }
  return {};
}

// Checks WIDTH neighbouring entries of a row of Y, starting at column `first`.
template <int WIDTH, typename Value>
bool check_dense_tile(const Csr& a, const Value* x, const Value* y, int64_t cols, int64_t row,
                      int64_t first, const Tolerance& tolerance, Finding& found) {
  const auto* a_values = static_cast<const Value*>(a.values);
  const int64_t begin = a.offsets[row], end = a.offsets[row + 1];
  double sum[WIDTH] = {}, magnitude[WIDTH] = {};
  for (int64_t p = begin; p < end; ++p) {
    const double factor = a_values[p];
    const Value* x_row = x + a.columns[p] * cols + first;
    for (int j = 0; j < WIDTH; ++j) {
      const double term = factor * x_row[j];
      sum[j] += term;
      magnitude[j] += std::fabs(term);
    }
  }
  const double relative = tolerance.relative(end - begin);
  const double underflow = tolerance.underflow * (end - begin);
  const Value* actual = y + row * cols + first;
  auto right = [&](int j) {
    return std::fabs(actual[j] - sum[j]) <= relative * magnitude[j] + underflow;
  };
  int64_t right_count = 0;
  for (int j = 0; j < WIDTH; ++j) right_count += right(j);
  if (right_count == WIDTH) return true;
  int j = 0;
  while (j < WIDTH - 1 && right(j)) ++j;
  const double bound = relative * magnitude[j] + underflow;
  found = {WRONG_VALUE, row, first + j, end - begin, sum[j], actual[j], bound};
  return false;
}

template <typename Value>
Finding check_dense_row(const Csr& a, const void* x_data, const void* y_data, int64_t cols,
                        const Tolerance& tolerance, int64_t row) {
  constexpr int WIDE = 32, NARROW = 8;
  const auto* x = static_cast<const Value*>(x_data);
  const auto* y = static_cast<const Value*>(y_data);
  Finding found;
  int64_t j = 0;
  for (; j + WIDE <= cols; j += WIDE)
    if (!check_dense_tile<WIDE>(a, x, y, cols, row, j, tolerance, found)) return found;
  for (; j + NARROW <= cols; j += NARROW)
    if (!check_dense_tile<NARROW>(a, x, y, cols, row, j, tolerance, found)) return found;
  for (; j < cols; ++j)
    if (!check_dense_tile<1>(a, x, y, cols, row, j, tolerance, found)) return found;
  return found;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int check_product(int threads, int value_bytes, const Csr* a, const Csr* b, const Csr* c,
                  int64_t masked, const Tolerance* tolerance, Finding* first) {
  return first_finding(a->rows, threads, first, [=] {
    return [=, lease = Lease(b->cols)](int64_t row) {
      return value_bytes == sizeof(double)
                 ? check_product_row<double>(*a, *b, *c, *tolerance, row, masked, *lease)
                 : check_product_row<float>(*a, *b, *c, *tolerance, row, masked, *lease);
    };
  });
}

int check_triple(int threads, int value_bytes, const Csr* r, const Csr* a, const Csr* p,
                 const Csr* c, const Tolerance* tolerance, Finding* first) {
  const auto check_row =
      value_bytes == sizeof(double) ? check_triple_row<double> : check_triple_row<float>;
  return first_finding(r->rows, threads, first, [=] {
    return [=, ra = Lease(a->cols), lease = Lease(p->cols)](int64_t row) {
      return check_row(*r, *a, *p, *c, *tolerance, row, *ra, *lease);
    };
  });
}

int check_sampled(int threads, int value_bytes, const Csr* c, const void* x, const void* y,
                  int64_t width, const Tolerance* tolerance, Finding* first) {
  const auto check_row =
      value_bytes == sizeof(double) ? check_sampled_row<double> : check_sampled_row<float>;
  return first_finding(c->rows, threads, first, [=] {
    return [=](int64_t row) { return check_row(*c, x, y, width, *tolerance, row); };
  });
}

int check_dense(int threads, int value_bytes, const Csr* a, const void* x, const void* y,
                int64_t cols, const Tolerance* tolerance, Finding* first) {
  return first_finding(a->rows, threads, first, [=] {
    return [=](int64_t row) {
      return value_bytes == sizeof(double) ? check_dense_row<double>(*a, x, y, cols, *tolerance, row)
                                           : check_dense_row<float>(*a, x, y, cols, *tolerance, row);
    };
  });
}

}  // extern "C"
#pragma GCC visibility pop
