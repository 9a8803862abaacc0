#include "core/dispatch/small_sampling.h"

#include <cmath>

#include "core/dispatch/autograd.h"
#include "core/dispatch/tensors.h"
#include "core/dispatch/torch_versions.h"

namespace foveal {
namespace {

/// Beyond this size, clearing the map's gradient hides the fixed cost, which is about 13 µs.
constexpr int64_t kLargestMap = 1 << 18;

/// Where the two break even, from timing both passes on 1 to 8 images of 1 to 12 channels with two threads.
int64_t most_samples_to_leave(const at::Tensor& input, int64_t mode) {
  constexpr int64_t kBilinear = 0, kNearest = 1;
  if (input.dim() == 4 && mode == kBilinear) return 1 << 13;
  if (input.dim() == 4 && mode == kNearest) return 1 << 14;
  return 1 << 9;
}

template <typename T>
bool is_moderate(const at::Tensor& dense) {
  const T* values = dense.const_data_ptr<T>();
  const int64_t count = dense.numel();
  int are_moderate = 1;
#pragma omp simd reduction(& : are_moderate)
  for (int64_t i = 0; i < count; ++i) are_moderate &= int(std::abs(values[i]) < 1000);
  return are_moderate != 0;
}

}  // namespace

bool is_small_sampling(c10::ArrayRef<c10::IValue> arguments) {
  if (!kDifferentiatesGridSampleTwice || !needs_gradient(arguments) || has_tangent(arguments)) return false;
  const at::Tensor &input = arguments[0].toTensor(), &grid = arguments[1].toTensor();
  const auto is_plain = [&](const at::Tensor& tensor) {
    return tensor.defined() && is_checked_on_host(tensor) && !is_wrapper(tensor) && tensor.dim() >= 4 &&
           tensor.scalar_type() == compute_type(input) && tensor.numel() > 0;
  };
  if (!is_plain(input) || !is_plain(grid) || input.size(0) != grid.size(0)) return false;
  const int64_t mode = arguments[2].toInt(), padding = arguments[3].toInt();
  constexpr int64_t kBicubic = 2, kReflection = 2;
  if (padding > kReflection || (input.dim() == 5 && mode == kBicubic)) return false;
  return input.numel() <= kLargestMap &&
         grid.numel() / grid.size(-1) * input.size(1) <= most_samples_to_leave(input, mode);
}

bool has_moderate_grid(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& given = arguments[1].toTensor();
  const at::Tensor grid = given.is_non_overlapping_and_dense() ? given : given.detach().contiguous();
  return grid.scalar_type() == at::kFloat ? is_moderate<float>(grid) : is_moderate<double>(grid);
}

}  // namespace foveal
