// Fast checks for NaN, infinity and huge values, which guard rarely needed slow paths.
#pragma once

#include <ATen/core/Tensor.h>

#include <bit>
#include <cmath>

namespace foveal {

/// Whether every magnitude in a dense CPU tensor of type T is below `limit`, which is a power of two or infinite.
template <typename T>
bool is_below(const at::Tensor& dense, T limit) {
  // The exponent's highest bit is set from 2 upwards, and in a NaN.
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const T *values = dense.const_data_ptr<T>(), scale = 2 / limit;
  const int64_t count = dense.numel();
  constexpr int kAtOnce = 64 / sizeof(T);
  Bits lanes[kAtOnce] = {}, any = 0;
  int64_t first = 0;
  for (; first + kAtOnce <= count; first += kAtOnce) {
    _Pragma("GCC unroll 16") for (int i = 0; i < kAtOnce; ++i) lanes[i] |=
        std::bit_cast<Bits>(values[first + i] * scale);
  }
  for (; first < count; ++first) any |= std::bit_cast<Bits>(values[first] * scale);
  for (const Bits lane : lanes) any |= lane;
  return (any & std::bit_cast<Bits>(T(2))) == 0;
}

/// The same for a CPU tensor of float32 or float64, in any layout.
inline bool is_within(const at::Tensor& given, float limit) {
  const at::Tensor dense = given.is_non_overlapping_and_dense() ? given : given.detach().contiguous();
  return dense.scalar_type() == at::kFloat ? is_below<float>(dense, limit) : is_below<double>(dense, limit);
}

/// False if any element is not finite. It may also be false if the sum overflows. Not for tensor subclasses.
inline bool is_surely_finite(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.is_non_overlapping_and_dense()) {
    if (tensor.scalar_type() == at::kFloat) return is_below<float>(tensor, INFINITY);
    if (tensor.scalar_type() == at::kDouble) return is_below<double>(tensor, INFINITY);
  }
  return std::isfinite(tensor.detach().sum().item<double>());
}

}  // namespace foveal
