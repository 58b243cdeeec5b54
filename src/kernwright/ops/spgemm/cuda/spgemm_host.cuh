// The host side of the planned product, which takes any matrices: knobs, launches and C's size.
#pragma once

#include "spgemm_launch.cuh"
#include "spgemm_passes.cuh"
#include "spgemm_plan.cuh"

namespace spgemm {

// C is never given room for more entries than this before they are counted. That limits the
// memory which is taken and given back.
constexpr int64_t kMaxUncounted = 1 << 27;

class PlannedProduct {
 public:
  // With `single_pass`, C gets room for an upper bound instead of being counted first.
  int set_up(kw_context* ctx, bool single_pass) {
    single_pass_ = single_pass;
    const SharedMemory shared(ctx);
    shape_ = shared.tile_shape(ctx);
    shared.allow(count_entries);
    shared.allow(fill_entries);

    const int rows = kw_a(ctx).rows;
    job_.shared_bytes = shape_.shared_bytes;
    job_.list = {kw_scratch<Task>(ctx, rows), rows, 0};
    job_.sizes = {kw_scratch<GridPrefixSum::Word>(ctx, GridPrefixSum::words_for(rows)), rows};
    job_.prefetch = kw_knob(ctx, "prefetch", 0);
    job_.mailbox = kw_host_scratch<Mailbox>(ctx, 1);

    plan_.tile_rows = shape_.threads;
    plan_.tile_products = shape_.threads * kTileProducts;
    plan_.heavy_products = single_pass ? UINT_MAX : 4 * plan_.tile_products;
    plan_blocks_ = ctx->processors * kPlanBlocksPerProcessor;
    plan_.max_blocks = std::max(std::min(rows, 2 * plan_blocks_), rows / 64) + 4;
    const int64_t words = kPlanSums * GridPrefixSum::words_for(plan_.max_blocks);
    plan_.prefix_sums = zeroed_scratch<GridPrefixSum::Word>(ctx, 2 * words);
    plan_.next_prefix_sums = plan_.prefix_sums + words;
    return check_cuda(ctx);
  }

  // Writes C's offsets and columns to their outputs, and its values to take_values(count), which
  // is asked again, like an output, if fewer are needed.
  template <typename TakeValues>
  int multiply(kw_context* ctx, const kw_csr& a, const kw_csr& b, TakeValues take_values) {
    const auto take_entries = [&](int64_t count) {
      job_.c_columns = kw_output<kw_index>(ctx, KW_C_COLUMNS, count);
      job_.c_values = take_values(count);
    };
    job_.a = a;
    job_.b = b;
    job_.c_offsets = kw_output<kw_index>(ctx, KW_C_OFFSETS, int64_t{a.rows} + 1);
    Mailbox& mail = *job_.mailbox;
    if (a.nnz == 0 || b.nnz == 0) {
      mail.entries = 0;
      take_entries(0);
      return zero_offsets(ctx, job_);
    }

    mail.clear();
    job_.counted = false;
    launch_plan(ctx);
    if (await(ctx, mail.tasks) || await(ctx, mail.heavy_tasks) || await(ctx, mail.bound)) return 1;
    job_.list.heavy_count = mail.heavy_tasks;

    const bool exact = !single_pass_ || mail.bound > kMaxUncounted;
    if (exact) {
      launch(ctx, count_entries, mail.tasks, shape_.threads, shape_.shared_bytes, job_);
      job_.counted = true;
      if (await(ctx, mail.entries)) return 1;
      if (mail.entries >= kSumOverflow) return kw_fail(ctx, "the product has 2^31 entries or more");
    }
    take_entries(exact ? mail.entries : mail.bound);
    launch(ctx, fill_entries, mail.tasks, shape_.threads, shape_.shared_bytes, job_);
    if (await(ctx, mail.entries)) return 1;
    if (!exact) take_entries(mail.entries);
    return 0;
  }

  const Job& job() const { return job_; }

 private:
  static constexpr int kPlanBlocksPerProcessor = 2;

  // Rows and entries each account for half of the blocks.
  void launch_plan(kw_context* ctx) {
    const int64_t rows = job_.a.rows, entries = job_.a.nnz;
    const int64_t wanted = ceil_div(plan_blocks_, 2), most = plan_.max_blocks / 2 - 1;
    const auto portion = [&](int64_t total, int64_t preferred) {
      return std::max(std::min(ceil_div(total, wanted), preferred), ceil_div(total, most));
    };
    plan_.block_rows = portion(rows, kPlanRows);
    plan_.block_entries = portion(entries, 2 * kPlanEntries);
    const int blocks = ceil_div(rows * plan_.block_entries + entries * plan_.block_rows,
                                int64_t{plan_.block_rows} * plan_.block_entries);
    launch(ctx, plan_tasks, blocks, kPlanThreads, 0, job_, plan_);
    std::swap(plan_.prefix_sums, plan_.next_prefix_sums);
  }

  Job job_ = {};
  TaskPlan plan_ = {};
  BlockShape shape_ = {};
  bool single_pass_ = false;
  int plan_blocks_ = 0;
};

}  // namespace spgemm
