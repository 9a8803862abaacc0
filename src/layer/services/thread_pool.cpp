#include "layer/services/thread_pool.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "layer/torch_versions.h"

#if FOVEAL_TORCH_FROM(2, 10)
#include <torch/csrc/stable/c/shim.h>
#else
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>
#endif

namespace foveal {
namespace {

/// omp_pause_resource_all, from whichever runtime torch has loaded.
int (*pause_openmp)(int kind) = nullptr;

/// Whether this thread may have inherited a pool without workers, in a fork that came before foveal was loaded.
thread_local bool has_lost_workers = false;

std::string read_file(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Whether the library that defines `symbol` lies at the same address among these lines of /proc/<pid>/maps.
bool is_mapped_in(const std::string& maps, const void* symbol) {
  Dl_info library{};
  if (dladdr(symbol, &library) == 0) return false;
  std::ostringstream start;
  start << '\n' << std::hex << reinterpret_cast<uintptr_t>(library.dli_fbase) << '-';
  return maps.find(start.str()) != std::string::npos;
}

/// OpenMP cannot be asked, because any call on such a pool hangs. So this is true for a forked process, unless its
/// parent is there to show that it had no OpenMP.
bool may_have_inherited_pool() {
  const std::string status = read_file("/proc/self/stat");
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  constexpr unsigned kForkedWithoutExec = 0x40;
  if (unsigned flags = 0; !(fields >> flags) || (flags & kForkedWithoutExec) == 0) return false;
  const std::string maps = read_file("/proc/" + std::to_string(getppid()) + "/maps");
  return !is_mapped_in(maps, dlsym(RTLD_DEFAULT, "getppid")) ||
         is_mapped_in(maps, reinterpret_cast<const void*>(pause_openmp));
}

/// Calls back once on each of torch's threads, with the start of that thread's part of [0, threads).
/// Unlike at::parallel_for, both loops are compiled inside torch, so foveal needs no OpenMP runtime of its own.
void parallel_for(int64_t threads, void (*callback)(int64_t begin, int64_t end, void* context), void* context) {
#if FOVEAL_TORCH_FROM(2, 10)
  TORCH_CHECK(torch_parallel_for(0, threads, /*grain_size=*/1, callback, context) == AOTI_TORCH_SUCCESS,
              "foveal could not start torch's threads");
#else
  std::vector<char> places(threads);
  const at::Tensor range = at::from_blob(places.data(), {threads}, at::kByte);
  const auto part = [&](char** data, const int64_t* /*strides*/, int64_t size, int64_t /*rows*/) {
    callback(data[0] - places.data(), data[0] - places.data() + size, context);
  };
  at::TensorIteratorConfig().add_const_input(range).build().for_each(part, /*grain_size=*/1);
#endif
}

}  // namespace

void release_thread_pool_at_forks() {
  pause_openmp = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  if (pause_openmp == nullptr) return;
  has_lost_workers = may_have_inherited_pool();
  constexpr int kSoft = 1;
  const auto release = [] {
    if (!has_lost_workers) pause_openmp(kSoft);
  };
  pthread_atfork(release, nullptr, nullptr);
}

void run_on_threads(int64_t threads, c10::function_ref<void(int64_t)> work) {
  struct Shared {
    c10::function_ref<void(int64_t)> work;
    std::atomic_flag has_failed{};
    std::exception_ptr failure{};
  } shared{work};
  const auto callback = [](int64_t begin, int64_t /*end*/, void* context) {
    auto& state = *static_cast<Shared*>(context);
    try {
      state.work(begin);
    } catch (...) {
      if (!state.has_failed.test_and_set()) state.failure = std::current_exception();
    }
  };
  const auto run = [&] {
    try {
      parallel_for(threads, callback, &shared);
    } catch (...) {
      shared.failure = std::current_exception();
    }
  };
  has_lost_workers ? std::thread(run).join() : run();  // a new thread gets a new pool
  if (shared.failure) std::rethrow_exception(shared.failure);
}

}  // namespace foveal
