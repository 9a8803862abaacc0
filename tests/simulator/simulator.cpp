// A GPU on the host. It runs the real launches of the real kernels, with a fiber for each thread of a block.
//
// Blocks, warps and lanes all take their turns in a shuffled order, and a warp runs as far ahead as its barriers let
// it. Shared memory and fresh buffers start as NaN. So a missing barrier gives wrong values.
//
// Tests plant faults with two variables. Each holds a part of a kernel's name: FOVEAL_WRONG_KERNEL turns what its
// odd threads write into zeros, and FOVEAL_MISSING_KERNEL makes its launch fail.
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "core/cuda/dynamic_shared.h"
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

  std::vector<Thread> threads = std::vector<Thread>(1024);
  // Two sets, because a lane may give its next value before the others have read the last.
  char exchanged[2][1024][kExchangeBytes] = {};
  int64_t block = 0;
  int current = 0;
  const char *failure = nullptr, *host_frame = nullptr;
  bool skips_first_barrier = false, is_wrong = false;
  std::vector<std::span<char>> spoiled;
  std::optional<Counters> counters;
  std::span<char> shared, dynamic_shared;  // the first includes the second
  // NOLINTNEXTLINE(bugprone-random-generator-seed): another order for each launch, the same for each run
  std::mt19937 random{0};
};

// Kernels ask for it all the time, so it is a plain pointer in the cheapest kind of thread-local storage.
__attribute__((tls_model("initial-exec"))) thread_local Gpu* running = nullptr;

Gpu& device() {
  return *running;
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text.get();
}

bool is_named_by(const char* variable, const Launch& launch) {
  const char* part = std::getenv(variable);
  return part != nullptr && demangled(launch.mangled_name).find(part) != std::string::npos;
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

const char* exchange(const void* value, int bytes) {
  Gpu& gpu = device();
  const int thread = gpu.current;
  auto& values = gpu.exchanged[gpu.threads[thread].exchanges++ % 2];
  std::copy_n(static_cast<const char*>(value), bytes, values[thread]);
  gpu.wait(State::kAtWarpBarrier);
  return values[thread / kWarpSize * kWarpSize];
}

void note(Access access, const void* address, int bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) fail("misaligned address");
  Gpu& gpu = device();
  if (gpu.counters) gpu.counters->announce(gpu.current, __builtin_return_address(0), access, address, bytes);
  if (gpu.is_wrong && access != Access::kLoad && gpu.current % 2 == 1)
    gpu.spoiled.emplace_back(static_cast<char*>(const_cast<void*>(address)), bytes);
}

void note_plain(const void* site, Access access, const void* address, size_t bytes) {
  if (running == nullptr) return;
  Gpu& gpu = device();
  const Fiber& fiber = gpu.threads[gpu.current].fiber;
  const auto is_in = [&](std::span<const char> memory) {
    return address >= memory.data() && address < memory.data() + memory.size();
  };
  // A kernel's arguments lie on the launching thread's stack, near run()'s frame.
  const bool is_global = !fiber.has_on_stack(address) && !is_in(gpu.shared) &&
                         !is_in({gpu.exchanged[0][0], sizeof(gpu.exchanged)}) &&
                         !is_in({gpu.host_frame, size_t{16} << 10});
  if (gpu.counters && is_global && fiber.has_on_stack(__builtin_frame_address(0)))
    gpu.counters->observe(gpu.current, site, access, address, int(bytes));
}

void* dynamic_shared() {
  return device().dynamic_shared.data();
}

void fail(const char* message) {
  Gpu& gpu = device();
  gpu.failure = message;
  gpu.threads[gpu.current].fiber.abandon();
}

void run(const Launch& launch, c10::function_ref<void(void*)> thread) {
  if (std::getenv("FOVEAL_SKIPS_KERNELS") != nullptr) return;  // for timing the host alone
  FOVEAL_CHECK(!is_named_by("FOVEAL_MISSING_KERNEL", launch), "this foveal was not compiled for the simulated GPU");
  const int64_t static_bytes = (launch.static_shared_bytes + 15) / 16 * 16,
                bytes = static_bytes + launch.dynamic_shared_bytes;
  FOVEAL_CHECK(bytes <= kMostSharedBytes, "a block asks for ", bytes, " bytes of shared memory");
  thread_local const auto own = std::make_unique<Gpu>();
  Gpu& gpu = *(running = own.get());
  gpu.failure = nullptr;
  gpu.host_frame = static_cast<const char*>(__builtin_frame_address(0)) - 1024;
  gpu.is_wrong = is_named_by("FOVEAL_WRONG_KERNEL", launch);
  gpu.spoiled.clear();
  gpu.skips_first_barrier = takes_route(Route::kWithoutFirstBarrier, /*is_preferred=*/false);
  gpu.counters.reset();
  if (takes_route(Route::kCounters, /*is_preferred=*/false)) gpu.counters.emplace();
  std::vector<int64_t> order(launch.blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, gpu.random);
  constexpr int64_t kGuardBytes = 256;
  std::vector<Vector<int64_t, 4>> memory((bytes + kGuardBytes) / 32 + 1);
  gpu.shared = {reinterpret_cast<char*>(memory.data()), size_t(bytes + kGuardBytes)};
  gpu.dynamic_shared = gpu.shared.subspan(static_bytes, launch.dynamic_shared_bytes);
  for (const int64_t block : order) {
    gpu.block = block;
    std::ranges::fill(gpu.shared, char(kPoison));
    gpu.run_block(launch.threads, [&] { thread(gpu.shared.data()); });
    FOVEAL_CHECK(std::ranges::count(gpu.shared.last(kGuardBytes), char(kPoison)) == kGuardBytes,
                 "a block wrote beyond its shared memory");
    if (gpu.counters) gpu.counters->end_block();
  }
  for (const std::span<char> written : gpu.spoiled) std::ranges::fill(written, 0);
  if (gpu.counters) gpu.counters->report(demangled(launch.mangled_name), launch.blocks * launch.threads);
  gpu.counters.reset();
}

}  // namespace simulator

Memory allocate_bytes(Device /*device*/, int64_t bytes) {
  Memory memory = services.allocate(Device::kCpu, bytes);
  std::fill_n(static_cast<char*>(memory.get()), bytes, char(simulator::kPoison));
  return memory;
}

bool has_narrow_products(Device /*device*/, Element /*element*/) {
  return false;
}

void zero_bytes(Device /*device*/, void* data, int64_t bytes) {
  std::fill_n(static_cast<char*>(data), bytes, 0);
  tally("bytes of zeroing", bytes);
}

void copy_to_host(Device /*device*/, void* to, const void* from, int64_t bytes) {
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
}

}  // namespace foveal::cuda
