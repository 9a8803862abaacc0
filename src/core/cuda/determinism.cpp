// Apart from the kernels, because nvcc is slow to read ATen's headers.
#include <ATen/Context.h>

#include "core/cuda/sums.h"

namespace foveal::cuda {

bool wants_determinism() {
  return at::globalContext().deterministicAlgorithms();
}

}  // namespace foveal::cuda
