#include "layer/services/thread_pool.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <thread>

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
  bool has_run = false;
  // Unlike at::parallel_for, this is compiled inside torch, so foveal needs no OpenMP runtime of its own.
  const auto run = [&] {
    has_run = torch_parallel_for(0, threads, /*grain_size=*/1, callback, &shared) == AOTI_TORCH_SUCCESS;
  };
  has_lost_workers ? std::thread(run).join() : run();  // a new thread gets a new pool
  if (shared.failure) std::rethrow_exception(shared.failure);
  TORCH_CHECK(has_run, "foveal could not start torch's threads");
}

}  // namespace foveal
