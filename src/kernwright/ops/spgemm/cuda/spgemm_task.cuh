// The task, which is one block's work, and the arguments and helpers of all SpGEMM kernels.
#pragma once

#include <initializer_list>

#include "spgemm_prefix_sum.cuh"

namespace spgemm {

// What each thread of a block holds of a tile, at most.
constexpr int kTileProducts = 8;
constexpr int kTileEntries = 4;

// One block's work: a tile of consecutive short rows, or one long row.
struct __align__(16) Task {
  int index;  // Among all tasks, in row order.
  int first_row, first_entry;
  int extent;  // Packed, so that a task is one load.

  __device__ static int tile_extent(int rows, int entries) { return rows << 16 | entries; }
  __device__ static int long_row_extent(int entries) { return ~entries; }

  __device__ bool is_tile() const { return extent >= 0; }
  __device__ int rows() const { return is_tile() ? extent >> 16 : 1; }
  __device__ int entries() const { return is_tile() ? extent & 0xffff : ~extent; }
};

// The heaviest tasks must start first. They fill the array from its end, the others from its start.
struct TaskList {
  Task* tasks;
  int capacity;
  int heavy_count;

  __device__ Task& heavy(int position) const { return tasks[capacity - 1 - position]; }
  __device__ Task at(int position) const {
    return position < heavy_count ? heavy(position) : tasks[position - heavy_count];
  }
};

// Pinned memory that the host polls: quicker than a copy and a synchronisation.
struct Mailbox {
  static constexpr int64_t kEmpty = -1;
  volatile int64_t tasks, heavy_tasks;
  volatile int64_t bound;  // No fewer than C's entries.
  volatile int64_t entries;

  void clear() {
    for (volatile int64_t* slot : {&tasks, &heavy_tasks, &bound, &entries}) *slot = kEmpty;
  }
};

struct Job {
  kw_csr a, b;
  kw_index* c_offsets;
  kw_index* c_columns;
  kw_value* c_values;
  unsigned capacity;  // Of C's columns and values.
  TaskList list;
  GridPrefixSum sizes;  // The entries of C that each task makes.
  Mailbox* mailbox;
  int shared_bytes;
  bool prefetch;
  bool counted;  // Whether a counting pass has filled `sizes`.
  bool by_rows;  // Each task is the row of its index, and C's offsets stand in for `sizes`.
};

// Prefetches the inputs into L2, so that a chain of dependent loads waits for
// main memory only once. For small matrices.
__device__ inline void prefetch_inputs(const Job& job) {
  if (!job.prefetch) return;
  const auto prefetch_array = [](const auto* array, int count) {
    constexpr int kStep = 64 / sizeof *array;
    const int64_t stride = int64_t{gridDim.x} * blockDim.x * kStep;
#pragma unroll 1
    for (int64_t i = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kStep; i < count;
         i += stride) {
      prefetch(array + i);
    }
  };
  prefetch_array(job.a.columns, job.a.nnz);
  prefetch_array(job.b.offsets, job.b.rows);
  prefetch_array(job.b.columns, job.b.nnz);
  prefetch_array(job.a.values, job.a.nnz);
  prefetch_array(job.b.values, job.b.nnz);
}

// Warp 0 posts the size of a task.
__device__ inline void post_size(const Job& job, int task, unsigned size) {
  if (job.by_rows) {
    if (thread_id() == 0) job.c_offsets[task] = size;
  } else if (warp_id() == 0) {
    job.sizes.post(task, size);
  }
}

// Where the task's entries start in C. Contains a barrier, and one must separate two calls.
__device__ inline unsigned await_start(const Job& job, int task) {
  __shared__ unsigned start;
  if (warp_id() == 0) {
    const unsigned sum = job.by_rows ? job.c_offsets[task] : job.sizes.sum_before(task);
    if (lane_id() == 0) start = sum;
  }
  __syncthreads();
  return start;
}

// The task that ends with the last row closes C's offsets, and tells the host unless it knows.
__device__ inline void finish_rows(const Job& job, int end_row, int64_t end) {
  if (thread_id() != 0 || end_row != job.a.rows) return;
  job.c_offsets[end_row] = end;
  if (!job.counted) job.mailbox->entries = end;
}

// Entries of C, gathered in shared memory so that they leave in whole cache lines.
struct Slots {
  static constexpr int kBytesEach = sizeof(kw_value) + sizeof(kw_index);
  kw_value* values;
  kw_index* columns;

  __device__ static int capacity(SharedArena arena) { return arena.free_bytes / kBytesEach & ~3; }

  __device__ Slots(SharedArena arena, int count)
      : values(arena.take<kw_value>(count)), columns(arena.take<kw_index>(count)) {}

  __device__ void zero(int count) const { zero_shared(values, count * sizeof(kw_value)); }

  __device__ void store_one(const Job& job, int start, int i) const {
    __stcs(job.c_columns + (start + i), columns[i]);
    __stcs(job.c_values + (start + i), values[i]);
  }

  __device__ void store(const Job& job, int start, int count) const {
#pragma unroll 2
    for (int i = thread_id(); i < count; i += thread_count()) store_one(job, start, i);
  }
};

}  // namespace spgemm
