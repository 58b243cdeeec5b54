// Places a tile's slots in shared memory so that neither their stores nor their loads conflict.
//
// A slot is stored by one half-warp and loaded by one, and each access takes 16 slots. So the slots
// are the edges of a 16-regular bipartite graph, and the banks are a colouring of its edges. Each
// of four Euler splits halves the degree, and gives one bit of the bank.
#pragma once

#include "spgemm_permute.cuh"

namespace spgemm::permute {

// A thread has an edge for each step. On either side it has a position, which is its half-warp's
// access times 16, plus a number that ends as the bank.
class BankColouring {
 public:
  unsigned stored[kSteps], loaded[kSteps];

  __device__ void colour() {
    for (int level = 0; level < kBankBits; ++level) split(kTileSlots / 2 >> level);
  }

 private:
  // Edges pair up with their neighbours on each side, which closes them into even cycles. Every
  // other edge of a cycle is found by doubling, and named by its least position.
  __device__ void split(int longest_half_cycle) {
    __shared__ uint16_t stored_of_loaded[kTileSlots];
    __shared__ ushort2 links[kTileSlots];  // By stored position: the least so far, and the next.
    for (int i = 0; i < kSteps; ++i) stored_of_loaded[loaded[i]] = stored[i];
    __syncthreads();
    for (int i = 0; i < kSteps; ++i)
      links[stored[i]] = make_ushort2(stored[i], stored_of_loaded[loaded[i] ^ 1] ^ 1);
    __syncthreads();
    for (int reach = 1; reach < longest_half_cycle; reach *= 2) {
      ushort2 doubled[kSteps];
      for (int i = 0; i < kSteps; ++i) {
        const ushort2 own = links[i * kThreads + threadIdx.x], next = links[own.y];
        doubled[i] = make_ushort2(own.x < next.x ? own.x : next.x, next.y);
      }
      __syncthreads();
      for (int i = 0; i < kSteps; ++i) links[i * kThreads + threadIdx.x] = doubled[i];
      __syncthreads();
    }
    for (int i = 0; i < kSteps; ++i) {
      const unsigned bit = links[stored[i]].x > links[stored[i] ^ 1].x;
      stored[i] = moved(stored[i], bit);
      loaded[i] = moved(loaded[i], bit);
    }
  }

  // Edges with equal bits so far stay neighbours.
  __device__ static unsigned moved(unsigned position, unsigned bit) {
    return position / kBanks * kBanks + bit * (kBanks / 2) + position % kBanks / 2;
  }
};

// Replaces a thread's slots, by step, with where they lie. Returns the banks of those that it sums.
__device__ inline unsigned assign_banks(unsigned (&slots)[kSteps]) {
  __shared__ uint8_t bank_of_slot[kTileSlots];
  BankColouring edges;
  for (int step = 0; step < kSteps; ++step) {
    const unsigned reader = slots[step] / kSteps;
    edges.stored[step] = warp_id() * kWarpSlots + step * kWarp + lane_id();
    edges.loaded[step] =
        reader / kWarp * kWarpSlots + slots[step] % kSteps * kWarp + reader % kWarp;
  }
  edges.colour();
  for (int step = 0; step < kSteps; ++step) {
    bank_of_slot[slots[step]] = edges.loaded[step] % kBanks;
    slots[step] = edges.loaded[step];
  }
  __syncthreads();
  unsigned banks = 0;
  for (int step = 0; step < kSteps; ++step)
    banks |= unsigned{bank_of_slot[threadIdx.x * kSteps + step]} << step * kBankBits;
  return banks;
}

}  // namespace spgemm::permute
