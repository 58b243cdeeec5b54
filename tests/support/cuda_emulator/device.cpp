// Runs a block's threads as fibers. Each runs until it has to wait, in a shuffled order, so that
// a missing barrier gives a wrong result and a divergent one is reported.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <vector>

#include "cuda_runtime.h"

constexpr int kMaxThreads = 1024;
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kMaxSharedBytes = 227 << 10;
constexpr size_t kStackBytes = 64 << 10;

dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) thread_local unsigned char dynamic_shared[kMaxSharedBytes];

namespace emulator {

int64_t launches;

namespace {

struct Fiber {
  void* registers[5];  // For __builtin_setjmp, which unlike swapcontext makes no system call.
  bool started;
  dim3 index;
  Collective kind;
  unsigned mask;
  int source;
  int64_t value, result;
};

Fiber fibers[kMaxThreads], scheduler;
alignas(16) char stacks[kMaxThreads][kStackBytes];
unsigned waiting_lanes[kMaxThreads / 32], live_lanes[kMaxThreads / 32];
std::vector<int> ready, at_barrier;
int current, live_threads, votes, waits;
const std::function<void()>* kernel_body;
std::map<const void*, int> allowed_shared_bytes;
cudaError_t last_error = cudaSuccess;
std::minstd_rand random_order;

[[noreturn]] void die(const char* message) {
  std::fprintf(stderr, "block %u, thread %d: %s\n", blockIdx.x, current, message);
  std::abort();
}

int shared_limit() {
  const char* bytes = std::getenv("EMULATOR_SHARED_BYTES");
  return bytes ? std::min(std::atoi(bytes), kMaxSharedBytes) : kMaxSharedBytes;
}

void fiber_main();

[[gnu::noinline]] void resume(Fiber& fiber) {
  if (fiber.started) __builtin_longjmp(fiber.registers, 1);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[&fiber - fibers];
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

[[gnu::noinline]] void switch_from(Fiber& fiber) {
  if (__builtin_setjmp(fiber.registers)) return;
  if (ready.empty()) resume(scheduler);
  current = ready.back();
  ready.pop_back();
  threadIdx = fibers[current].index;
  resume(fibers[current]);
}

void fiber_main() {
  for (;;) {
    (*kernel_body)();
    --live_threads;
    live_lanes[current / 32] &= ~(1u << current % 32);
    switch_from(fibers[current]);
  }
}

template <typename Visit>
void for_lanes(unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

int64_t reduce(Collective kind, const Fiber* warp, unsigned mask, int64_t own) {
  int64_t total = kind == Collective::kMin || kind == Collective::kMax ? own : 0;
  for_lanes(mask, [&](int lane) {
    const int64_t value = warp[lane].value;
    if (kind == Collective::kBallot) total |= value << lane;
    if (kind == Collective::kMatch) total |= int64_t{value == own} << lane;
    if (kind == Collective::kAdd) total += value;
    if (kind == Collective::kOr) total |= value;
    if (kind == Collective::kMin) total = std::min(total, value);
    if (kind == Collective::kMax) total = std::max(total, value);
  });
  return total;
}

void complete(Collective kind, int first, unsigned mask, unsigned lanes) {
  Fiber* warp = fibers + first;
  const int64_t total = reduce(kind, warp, lanes, fibers[current].value);
  const size_t queued = ready.size();
  for_lanes(lanes, [&](int lane) {
    Fiber& fiber = warp[lane];
    if (fiber.kind != kind || fiber.mask != mask) die("lanes meet in different collectives");
    fiber.result = kind == Collective::kShuffle ? warp[fiber.source].value
                   : kind == Collective::kMatch ? reduce(kind, warp, lanes, fiber.value)
                                                : total;
    ready.push_back(first + lane);
  });
  if (random_order() & 64) std::reverse(ready.begin() + queued, ready.end());
  waiting_lanes[first / 32] &= ~lanes;
}

void run_block(int threads) {
  live_threads = threads;
  for (int thread = 0; thread < threads; ++thread) {
    fibers[thread].index = dim3(thread % blockDim.x, thread / blockDim.x, 0);
    live_lanes[thread / 32] |= 1u << thread % 32;
    at_barrier.push_back(thread);
  }
  while (live_threads) {
    if (int(at_barrier.size()) != live_threads) die("deadlock: some lanes missed a collective");
    for (int thread : at_barrier) fibers[thread].result = votes;
    votes = 0;
    ready.swap(at_barrier);
    std::shuffle(ready.begin(), ready.end(), random_order);
    switch_from(scheduler);
  }
}

}  // namespace

int64_t warp_collective(Collective kind, unsigned mask, int64_t value, int source) {
  Fiber& fiber = fibers[current];
  const int warp = current / 32;
  if (!(mask >> current % 32 & 1)) die("a lane is missing from its own mask");
  fiber.kind = kind;
  fiber.mask = mask;
  fiber.value = value;
  fiber.source = source;
  waiting_lanes[warp] |= 1u << current % 32;
  const unsigned lanes = mask & live_lanes[warp];
  if ((waiting_lanes[warp] & lanes) == lanes) complete(kind, warp * 32, mask, lanes);
  switch_from(fiber);
  return fiber.result;
}

int block_barrier(bool vote) {
  Fiber& fiber = fibers[current];
  votes += vote;
  at_barrier.push_back(current);
  switch_from(fiber);
  return int(fiber.result);
}

void named_barrier(int id, int threads, bool wait) {
  static struct {
    int arrived;
    std::vector<int> waiting;
  } barriers[16];
  auto& barrier = barriers[id];
  if (wait) barrier.waiting.push_back(current);
  if (++barrier.arrived == threads) {
    const auto at = random_order() & 64 ? ready.end() : ready.begin();
    ready.insert(at, barrier.waiting.begin(), barrier.waiting.end());
    barrier = {};
  }
  if (wait) switch_from(fibers[current]);
}

void note_waiting() {
  if (++waits > 1 << 20) die("deadlock: waiting for a block that has not run");
}

void yield() {
  if (ready.empty()) die("deadlock: polling, and no other thread can run");
  ready.insert(ready.begin(), current);
  switch_from(fibers[current]);
}

int allow_shared_bytes(const void* kernel, int bytes) {
  if (bytes > shared_limit()) return last_error = cudaErrorInvalidValue;
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

int launch(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes,
           const std::function<void()>& body) {
  const int threads = block.x * block.y;
  const size_t allowed = allowed_shared_bytes.emplace(kernel, kDefaultSharedBytes).first->second;
  if (!grid.x || !grid.y || grid.y > 65535 || grid.z * block.z != 1 || !threads ||
      threads > kMaxThreads || shared_bytes > allowed) {
    return last_error = cudaErrorInvalidValue;
  }
  ++launches;
  gridDim = grid;
  blockDim = block;
  kernel_body = &body;
  scheduler.started = true;
  __asan_unpoison_memory_region(dynamic_shared, shared_bytes);
  __asan_poison_memory_region(dynamic_shared + shared_bytes, kMaxSharedBytes - shared_bytes);
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      blockIdx = dim3(x, y, 0);
      std::memset(dynamic_shared, 0xff, shared_bytes);
      run_block(threads);
    }
  }
  return cudaSuccess;
}

}  // namespace emulator

cudaError_t cudaGetLastError() {
  const cudaError_t error = emulator::last_error;
  emulator::last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int reserved = attribute == cudaDevAttrMaxSharedMemoryPerMultiprocessor ? 1024 : 0;
  *value = attribute == cudaDevAttrL2CacheSize ? 1 << 20 : emulator::shared_limit() + reserved;
  return cudaSuccess;
}
