// The usual top-k: so few tokens pass a first bound that each gets a thread, which ranks it.
#pragma once

#include "token_draws.cuh"

namespace ops {

constexpr int kNoToken = -1;

// A draw after top-k and top-p, or kNoToken if too many keys reach `least`.
template <typename Row>
__device__ inline int draw_from_shortlist(TokenKey least, unsigned k, float p, const Row& row,
                                          const SegmentSummary& own, RandomStream& random) {
  __shared__ TokenKey keys[kRowThreads];
  __shared__ unsigned listed;
  if (threadIdx.x == 0) listed = 0;
  __syncthreads();
  visit_reaching(least, row, own, [&](TokenKey key) {
    if (key < least) return;
    const unsigned at = atomicAdd(&listed, 1u);
    if (at < kRowThreads) keys[at] = key;
  });
  __syncthreads();
  const unsigned count = listed;
  if (count > kRowThreads) return kNoToken;

  TokenKey key = 0;
  unsigned rank = 0;
  float likelier = 0;
  if (threadIdx.x < count) {
    key = keys[threadIdx.x];
#pragma unroll 8
    for (unsigned at = 0; at < count; ++at) {
      if (keys[at] > key) ++rank, likelier += probability_of(keys[at]);
    }
  }
  float mass = rank < k ? probability_of(key) : 0;
  if (p < 1 && likelier > p * block_sum(mass)) mass = 0;
  const int2 winner = exchange_between_warps(warp_winner(random.score(mass), row.token(key)));
  return warp_winner(winner.x, winner.y).y;
}

}  // namespace ops
