// What runs where this template is built for another architecture than sm_90a.
#pragma once

#include "attention_call.cuh"
#include "attention_portable.cuh"

namespace attention {

template <typename Block>
__global__ void __launch_bounds__(Block::kThreads) portable(AttentionCall call) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  const QueryTile tile = call.tile(blockIdx.x, Block::kQueries);
  const int key_head = call.key_head(tile.head);
  ptx::dynamic_shared<Block>().run(
      call.queries(tile), call.scale,
      [&](int row) { return call.q.row(tile.sequence, tile.head, tile.first_query + row); },
      [&](int key) { return call.k.row(tile.sequence, key_head, key); },
      [&](int key) { return call.v.row(tile.sequence, key_head, key); });
#endif
}

template <typename Form>
int launch_portable(kw_context* ctx, const AttentionCall& call) {
  using Block = PortableAttention<Form::kSize, Form::kFloat16>;
  return check_cuda(ctx, ptx::launch(portable<Block>, call.tile_count(Block::kQueries),
                                     Block::kThreads, sizeof(Block), kw_stream(ctx), call));
}

}  // namespace attention
