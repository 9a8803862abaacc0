// A GPU on the host. It runs the real launches of the real kernels, with a fiber for each thread of a block.
//
// Blocks, warps and lanes all take their turns in a shuffled order, and a warp runs as far ahead as its barriers let
// it. Shared memory and fresh buffers start as NaN. So a missing barrier gives wrong values.
#include <cxxabi.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "core/cuda/runtime.h"
#include "core/routes.h"
#include "counters.h"
#include "fibers.h"

namespace foveal::cuda {
namespace simulator {
namespace {

constexpr int kPoison = 0xFF;

enum class State : uint8_t { kRunning, kAtWarpBarrier, kAtBlockBarrier, kEnded };

struct Thread {
  Fiber fiber;
  State state = State::kEnded;
  int exchanges = 0, barriers = 0;
};

struct Gpu {
  /// Whether any thread has not ended.
  bool run_warp(int warp) {
    for (bool is_exchanging = true; is_exchanging;) {
      int at_warp_barrier = 0, at_block_barrier = 0;
      // An odd step visits all 32 lanes, in an order that is cheap to draw.
      const auto start = unsigned(random()), step = start >> 8 | 1;
      for (unsigned i = 0; i < kWarpSize; ++i) {
        current = warp * kWarpSize + int((start + i * step) % kWarpSize);
        Thread& thread = threads[current];
        if (thread.state == State::kEnded) continue;
        thread.fiber.resume();
        if (thread.fiber.has_ended()) thread.state = State::kEnded;
        at_warp_barrier += thread.state == State::kAtWarpBarrier ? 1 : 0;
        at_block_barrier += thread.state == State::kAtBlockBarrier ? 1 : 0;
        FOVEAL_CHECK(failure == nullptr, "device-side assertion: ", failure);
      }
      FOVEAL_CHECK(at_warp_barrier % kWarpSize == 0, "only ", at_warp_barrier, " lanes of a warp reached a collective");
      if (at_block_barrier > 0) return true;
      is_exchanging = at_warp_barrier > 0;
    }
    return false;
  }

  void run_block(int size, c10::function_ref<void()> body) {
    for (int i = 0; i < size; ++i) {
      threads[i].fiber.assign(body);
      threads[i].state = State::kRunning;
      threads[i].exchanges = threads[i].barriers = 0;
    }
    std::vector<int> warps(size / kWarpSize);
    std::iota(warps.begin(), warps.end(), 0);
    while (!warps.empty()) {
      std::ranges::shuffle(warps, random);
      std::erase_if(warps, [&](int warp) { return !run_warp(warp); });
    }
  }

  void wait(State state) {
    threads[current].state = state;
    threads[current].fiber.pause();
  }

  std::deque<Thread> threads;
  // Two sets, because a lane may give its next value before the others have read the last.
  uint64_t exchanged[2][1024] = {};
  int64_t block = 0;
  int current = 0;
  const char* failure = nullptr;
  bool skips_first_barrier = false;
  std::optional<Counters> counters;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): another order for each launch, the same for each run
  std::mt19937 random{0};
};

Gpu& device() {
  thread_local Gpu own;
  return own;
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text.get();
}

}  // namespace

int thread_index() {
  return device().current;
}

int64_t block_index() {
  return device().block;
}

void sync_threads() {
  Gpu& gpu = device();
  if (gpu.threads[gpu.current].barriers++ > 0 || !gpu.skips_first_barrier) gpu.wait(State::kAtBlockBarrier);
}

const uint64_t* exchange(uint64_t value) {
  Gpu& gpu = device();
  const int thread = gpu.current;
  uint64_t* values = gpu.exchanged[gpu.threads[thread].exchanges++ % 2];
  values[thread] = value;
  gpu.wait(State::kAtWarpBarrier);
  return values + thread / kWarpSize * kWarpSize;
}

void note(Access access, const void* address, int bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) fail("misaligned address");
  Gpu& gpu = device();
  if (gpu.counters) gpu.counters->note(gpu.current, __builtin_return_address(0), access, address, bytes);
}

void fail(const char* message) {
  Gpu& gpu = device();
  gpu.failure = message;
  gpu.threads[gpu.current].fiber.abandon();
}

void run(const char* name, int64_t blocks, int threads, size_t shared_bytes, c10::function_ref<void(void*)> thread) {
  Gpu& gpu = device();
  while (std::ssize(gpu.threads) < threads) gpu.threads.emplace_back();
  gpu.failure = nullptr;
  gpu.skips_first_barrier = takes_route("without the first barrier", /*is_preferred=*/false);
  gpu.counters.reset();
  if (takes_route("counters", /*is_preferred=*/false)) gpu.counters.emplace();
  std::vector<int64_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, gpu.random);
  std::vector<char> shared(shared_bytes);
  for (const int64_t block : order) {
    gpu.block = block;
    std::ranges::fill(shared, char(kPoison));
    gpu.run_block(threads, [&] { thread(shared.data()); });
    if (gpu.counters) gpu.counters->end_block();
  }
  if (gpu.counters) gpu.counters->report(demangled(name), blocks * threads);
}

}  // namespace simulator

Memory allocate_bytes(Device /*device*/, int64_t bytes) {
  Memory memory = services.allocate(Device::kCpu, bytes);
  std::fill_n(static_cast<char*>(memory.get()), bytes, char(simulator::kPoison));
  return memory;
}

void zero_bytes(Device /*device*/, void* data, int64_t bytes) {
  std::fill_n(static_cast<char*>(data), bytes, 0);
  tally("bytes of zeroing", bytes);
}

void copy_to_host(Device /*device*/, void* to, const void* from, int64_t bytes) {
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
}

}  // namespace foveal::cuda
