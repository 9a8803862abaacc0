// Dynamic shared memory. Its size is the last argument of launch().
#pragma once

#include "core/cuda/thread.h"

namespace foveal::cuda {

namespace simulator {
void* dynamic_shared();
}

/// The most shared memory that a block may have, static and dynamic together. This is sm_75's limit, the lowest.
inline constexpr int kMostSharedBytes = 64 << 10;

/// The block's dynamic shared memory, aligned to 16 bytes.
template <typename T>
FOVEAL_PORTABLE T* dynamic_shared() {
#ifdef __CUDA_ARCH__
  extern __shared__ uint4 dynamic_words[];
  return reinterpret_cast<T*>(dynamic_words);
#else
  return static_cast<T*>(simulator::dynamic_shared());
#endif
}

}  // namespace foveal::cuda
