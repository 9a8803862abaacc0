// Runs the kernels' work on torch's threads, also across a fork.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace foveal {

/// GNU OpenMP keeps a pool of workers for each thread that uses it. A forked child inherits the pool without its
/// workers, and waits for them for ever. After this call, a thread lets go of its pool before it forks.
void release_thread_pool_at_forks();

/// As Services::run_on_threads.
void run_on_threads(int64_t threads, c10::function_ref<void(int64_t)> work);

}  // namespace foveal
