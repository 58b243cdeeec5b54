// C = A·B where only the values change. Set-up runs the one-shot product for C's pattern, and
// records where each product lands.
//
// Knobs: `method` is a Method. `row_groups` first tries the kernel for matrices of dense blocks.
#include "spgemm_gather.cuh"
#include "spgemm_permute_plan.cuh"
#include "spgemm_row_groups.cuh"
#include "spgemm_scatter.cuh"

namespace {

using namespace spgemm;

enum Method { kGather, kScatter, kSearch, kPermute, kRowGroups };

struct ReuseState {
  Method method;
  int entries = 0;
  Gather gather;
  Scatter scatter;
  permute::Permute permute;
  RowGroups row_groups;

  // `workspace` has room for an unsigned for each entry of C, and one more.
  void record(kw_context* ctx, const ProductPattern& pattern, unsigned* workspace) {
    method = Method(knob_within(ctx, "method", kGather, kGather, kPermute));
    if (pattern.products > kMaxNumbered) {
      method = kSearch;
    } else if (kw_knob(ctx, "row_groups", 0) && row_groups.set_up(ctx, pattern)) {
      method = kRowGroups;
    }
    if (method == kGather) gather.set_up(ctx, pattern, workspace);
    if (method == kPermute) permute.set_up(ctx, pattern, workspace);
    if (method == kScatter || method == kSearch) scatter.set_up(ctx, pattern, method == kScatter);
  }

  void run(kw_context* ctx, kw_value* values) {
    if (method == kGather) return gather.run(ctx, values);
    if (method == kPermute) return permute.run(ctx, values);
    if (method == kRowGroups) return row_groups.run(ctx, values);
    scatter.run(ctx, values);
  }
};

}  // namespace

int kw_setup(kw_context* ctx) {
  ReuseState& state = *new ReuseState;
  ctx->state = &state;
  ProductPattern pattern{kw_a(ctx), kw_b(ctx)};
  // The values do not exist yet, and the one-shot product wants some.
  pattern.a.values = pattern.b.values =
      zeroed_scratch<kw_value>(ctx, std::max(pattern.a.nnz, pattern.b.nnz));

  PlannedProduct planned;
  const auto take_values = [&](int64_t count) { return kw_scratch<kw_value>(ctx, count + 1); };
  if (planned.set_up(ctx, /*single_pass=*/false)) return 1;
  if (planned.multiply(ctx, pattern.a, pattern.b, take_values)) return 1;
  const Job& job = planned.job();
  state.entries = job.mailbox->entries;
  if (state.entries == 0) return 0;
  pattern.c = {pattern.a.rows, pattern.b.cols, state.entries,
               job.c_offsets,  job.c_columns,  nullptr};

  number_products(ctx, pattern);
  if (check_cuda(ctx)) return 1;
  state.record(ctx, pattern, reinterpret_cast<unsigned*>(job.c_values));
  return check_cuda(ctx);
}

int kw_run(kw_context* ctx) {
  ReuseState& state = *static_cast<ReuseState*>(ctx->state);
  kw_value* values = kw_output<kw_value>(ctx, KW_C_VALUES, state.entries);
  if (state.entries == 0) return 0;
  state.run(ctx, values);
  return check_cuda(ctx);
}

void kw_teardown(kw_context* ctx) { delete static_cast<ReuseState*>(ctx->state); }
