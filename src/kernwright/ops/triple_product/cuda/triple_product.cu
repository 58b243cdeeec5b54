// R·A·P on fixed patterns. The knobs are those of two_products.h and spgemm_reuse.cu.
#include "spgemm_gather.cuh"
#include "spgemm_permute_plan.cuh"
#include "spgemm_row_groups.cuh"
#include "spgemm_scatter.cuh"
#include "two_products.h"

namespace nested {
#include "spgemm_reuse.cu"
}

int kw_setup(kw_context* ctx) { return TwoProducts::set_up(ctx, nested::kw_setup); }
int kw_run(kw_context* ctx) { return TwoProducts::run(ctx, nested::kw_run); }
void kw_teardown(kw_context* ctx) { TwoProducts::tear_down(ctx, nested::kw_teardown); }
