// y = A·x in one launch, from one of four formats that set-up builds.
//
// Knobs: `slices`, `panels` and `row_segments` ask for those formats, in that order, and each gives
// way where A does not suit it; with `slices` 2, also where they save no bytes. Tiles suit any
// matrix. A block has `threads`; in tiles, a thread takes `entries`, and `window` allows windows of
// x; `stagger` loads the columns before the values.
#include "spmv_panels.cuh"
#include "spmv_row_segments.cuh"
#include "spmv_slices.cuh"
#include "spmv_tile_plan.cuh"

int kw_setup(kw_context* ctx) {
  return set_up(ctx, [&](HostCsr a) -> std::unique_ptr<MultiplyPlan> {
    const int threads = knob_among(ctx, "threads", 256, {32, 64, 128, 256, 512, 1024});
    const int entries = knob_among(ctx, "entries", 4, {4, 8});
    const int segment = knob_among(ctx, "row_segments", 0, {0, 1, 2, 4, 6, 8});
    const bool staggered = kw_knob(ctx, "stagger", 0), windows = kw_knob(ctx, "window", 0);
    const int slices = knob_among(ctx, "slices", 0, {0, 1, 2});
    if (auto plan = slices ? SlicePlan::make(ctx, a, threads, slices == 2) : nullptr) return plan;
    if (kw_knob(ctx, "panels", 0)) {
      if (auto plan = PanelPlan::make(ctx, a.with_entries(ctx))) return plan;
    }
    if (const auto layout = lay_out_segments(a, segment, threads))
      return std::make_unique<SegmentPlan>(ctx, a.with_entries(ctx), *layout, staggered);
    return std::make_unique<TilePlan>(ctx, a, threads, entries, staggered, windows);
  });
}

int kw_run(kw_context* ctx) { return run_plan(ctx); }

void kw_teardown(kw_context* ctx) { delete static_cast<MultiplyPlan*>(ctx->state); }
