// Host helpers of SpMV and SpMM.
#pragma once

#include <algorithm>
#include <future>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "spmm_device.cuh"

namespace {

// Set-up divides A into parts for as many host threads. The division does not depend on the
// host, so a setting gives the same layout everywhere.
constexpr int kMaxParts = 16;
constexpr int64_t kEntriesPerPart = 1 << 19;

// X is prefetched only if it is at most this large, and so surely stays in L2.
constexpr int64_t kMaxPrefetchBytes = 12 << 20;

inline void throw_on_error(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline int knob_among(kw_context* ctx, const char* name, int fallback,
                      std::initializer_list<int> choices) {
  const int64_t value = kw_knob(ctx, name, fallback);
  if (std::find(choices.begin(), choices.end(), value) == choices.end())
    throw std::runtime_error("the knob " + std::string(name) + " cannot be " +
                             std::to_string(value));
  return static_cast<int>(value);
}

template <typename Kernel>
void allow_shared_bytes(Kernel kernel, int bytes) {
  throw_on_error(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

// For set-up.
template <typename... Parameters, typename... Arguments>
void launch(kw_context* ctx, void (*kernel)(Parameters...), size_t blocks, int threads,
            const Arguments&... arguments) {
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), 0, kw_stream(ctx)};
  throw_on_error(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// An array on the host that, unlike a vector, is not filled first.
template <typename T>
using Buffer = std::unique_ptr<T[]>;

template <typename T>
Buffer<T> make_buffer(int64_t count) {
  return Buffer<T>(new T[count]);
}

inline void copy(kw_context* ctx, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  throw_on_error(cudaMemcpyAsync(to, from, bytes, kind, kw_stream(ctx)));
  throw_on_error(cudaStreamSynchronize(kw_stream(ctx)));
}

template <typename T>
Buffer<T> download(kw_context* ctx, const T* from, int64_t count) {
  Buffer<T> to = make_buffer<T>(count);
  copy(ctx, to.get(), from, count * sizeof(T), cudaMemcpyDeviceToHost);
  return to;
}

template <typename T>
const T* upload(kw_context* ctx, const T* from, int64_t count) {
  T* to = kw_scratch<T>(ctx, count);
  copy(ctx, to, from, count * sizeof(T), cudaMemcpyHostToDevice);
  return to;
}

// The parts' arrays, one after another on the device.
template <typename Part, typename T>
const T* upload_joined(kw_context* ctx, const std::vector<Part>& parts,
                       std::vector<T> Part::* array) {
  int64_t count = 0;
  for (const Part& part : parts) count += (part.*array).size();
  T* const joined = kw_scratch<T>(ctx, count);
  T* to = joined;
  for (const Part& part : parts) {
    copy(ctx, to, (part.*array).data(), (part.*array).size() * sizeof(T), cudaMemcpyHostToDevice);
    to += (part.*array).size();
  }
  return joined;
}

inline ValueBits* empty_slots(kw_context* ctx, int64_t count) {
  ValueBits* slots = kw_scratch<ValueBits>(ctx, count);
  if (count)
    throw_on_error(cudaMemsetAsync(slots, 0xff, count * sizeof(ValueBits), kw_stream(ctx)));
  return slots;
}

// A's offsets, and its entries for the layouts that are made on the host.
struct HostCsr {
  kw_index rows, cols, nnz;
  Buffer<kw_index> offsets, columns;
  Buffer<kw_value> values;

  HostCsr(kw_context* ctx, const kw_csr& a)
      : rows(a.rows),
        cols(a.cols),
        nnz(a.nnz),
        offsets(download(ctx, a.offsets, a.rows + int64_t{1})) {}

  const HostCsr& with_entries(kw_context* ctx) {
    if (!columns) {
      columns = download(ctx, kw_a(ctx).columns, nnz);
      values = download(ctx, kw_a(ctx).values, nnz);
    }
    return *this;
  }

  kw_index length(kw_index row) const { return offsets[row + 1] - offsets[row]; }

  int parts() const {
    return static_cast<int>(
        std::clamp<int64_t>((int64_t{nnz} + rows) / kEntriesPerPart, 1, kMaxParts));
  }

  // The first row of a part, where parts have about the same number of entries.
  kw_index first_row(int part) const {
    if (part == parts()) return rows;
    const int64_t entry = int64_t{nnz} * part / parts();
    return static_cast<kw_index>(std::lower_bound(&offsets[0], &offsets[rows], entry) -
                                 &offsets[0]);
  }
};

template <typename Work>
void for_each_part(int parts, Work work) {
  std::vector<std::future<void>> others;
  for (int part = 1; part < parts; ++part)
    others.push_back(std::async(std::launch::async, work, part));
  work(0);
  for (std::future<void>& other : others) other.get();
}

// A in some format on the device, and the launch that multiplies by it.
struct MultiplyPlan {
  virtual ~MultiplyPlan() = default;
  virtual cudaError_t multiply(const kw_value* x, kw_value* y, cudaStream_t stream) const = 0;
};

inline unsigned prefetch_bytes(kw_context* ctx, const HostCsr& a) {
  const int64_t bytes = int64_t{a.cols} * kw_cols(ctx) * sizeof(kw_value);
  return bytes <= kMaxPrefetchBytes ? bytes : 0;
}

// The body of kw_setup. A matrix with no entries gets no plan.
template <typename MakePlan>
int set_up(kw_context* ctx, MakePlan make_plan) {
  ctx->state = nullptr;
  try {
    if (kw_a(ctx).nnz > 0)
      ctx->state = static_cast<MultiplyPlan*>(make_plan(HostCsr(ctx, kw_a(ctx))).release());
    return 0;
  } catch (const std::runtime_error& error) {  // A lack of memory reaches the caller as it is.
    return kw_fail(ctx, error.what());
  }
}

// The body of kw_run.
inline int run_plan(kw_context* ctx) {
  const int64_t count = ctx->inputs[KW_ROWS].integer * kw_cols(ctx);
  kw_value* y = kw_output<kw_value>(ctx, KW_Y, count);
  if (count == 0) return 0;
  const MultiplyPlan* plan = static_cast<const MultiplyPlan*>(ctx->state);
  const cudaError_t status = plan ? plan->multiply(kw_x(ctx), y, kw_stream(ctx))
                                  : cudaMemsetAsync(y, 0, count * sizeof(kw_value), kw_stream(ctx));
  return check_cuda(ctx, status);
}

}  // namespace
