// A fast check for NaN and infinity, which guards a rarely needed slow path.
#pragma once

#include <ATen/core/Tensor.h>

#include <cfloat>
#include <cmath>

namespace foveal {

/// False if any element is not finite. It may also be false if the sum overflows. Not for tensor subclasses.
inline bool is_surely_finite(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.scalar_type() != at::kFloat || !tensor.is_contiguous())
    return std::isfinite(tensor.detach().sum().item<double>());
  const auto* values = tensor.const_data_ptr<float>();
  const int64_t count = tensor.numel();
  int are_finite = 1;
#pragma omp simd reduction(& : are_finite)
  for (int64_t i = 0; i < count; ++i) are_finite &= int(std::abs(values[i]) <= FLT_MAX);
  return are_finite != 0;
}

}  // namespace foveal
