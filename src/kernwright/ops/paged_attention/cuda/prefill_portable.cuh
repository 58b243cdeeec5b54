// Prefill for a build of this template that has no wgmma. A block takes a tile for one key head.
#pragma once

#include "attention_portable.cuh"
#include "prefill_call.cuh"

namespace paged {

template <typename Form>
using PrefillMma = PortableAttention<Form::kSize, false, kPrefillRows / softmax::kWarpRows>;

template <typename Form>
__global__ void __launch_bounds__(PrefillMma<Form>::kThreads)
    prefill_portable(const PrefillCall call) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  const int place = blockIdx.x / Form::kKeyHeads, key_head = blockIdx.x % Form::kKeyHeads;
  if (place >= places_of(call)) return;
  const PrefillTile tile = tile_at<Form>(call, place);
  if (tile.rows <= 0) return;
  const auto rows = GroupedRows<Form>::of(call, tile, key_head, 0);
  const auto offset_of = [&](int key) {
    return (int64_t{cache_row<Form>(call, tile, key)} * Form::kKeyHeads + key_head) * Form::kSize;
  };
  ptx::dynamic_shared<PrefillMma<Form>>().run(
      rows, call.scale, [&](int row) { return call.q + rows.head(row) * Form::kSize; },
      [&](int key) { return call.k + offset_of(key); },
      [&](int key) { return call.v + offset_of(key); });
#endif
}

template <typename Form>
cudaError_t launch_portable(kw_context* ctx, const PrefillCall& call) {
  using Mma = PrefillMma<Form>;
  return ptx::launch(prefill_portable<Form>, call.most_tiles * Form::kKeyHeads, Mma::kThreads,
                     sizeof(Mma), kw_stream(ctx), call);
}

}  // namespace paged
