// A quick look for NaN and infinity, ahead of a slower treatment that few calls need.
#pragma once

#include <ATen/core/Tensor.h>

#include <cfloat>
#include <cmath>

namespace foveal {

/// For a plain tensor. False if a value is not finite, and perhaps if their sum is not.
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
