#include "ops/grid_sample/small_calls.h"

#include <ATen/Parallel.h>

#include "geometry/scattered.h"
#include "layer/autograd/autograd.h"
#include "layer/finite.h"
#include "layer/tensors.h"
#include "layer/torch_versions.h"

namespace foveal::ops::grid_sample {
namespace small_calls {

constexpr int64_t kBilinear = 0, kNearest = 1, kBicubic = 2, kZeros = 0, kReflection = 2;

// The limits lie near where the two break even on AMD's Zen 3 or Zen 5. They come from timing both on 1 to 8 images of
// 1 to 12 channels, and on the grid_sample calls within the random programs of `make sweep`.

/// Beyond this size, clearing the map's gradient hides the fixed cost, which is about 13 µs.
constexpr int64_t kLargestMap = 1 << 18;

/// Whether boxed autograd costs more than the kernels save.
bool is_short_with_gradient(const at::Tensor& input, int64_t samples, int64_t mode) {
  // The grid's gradient in nearest mode is zero, so a backward pass for it alone has nothing to gain.
  if (input.dim() == 4 && mode == kNearest && !input.requires_grad()) return samples <= 1 << 19;
  if (input.numel() > kLargestMap) return false;
  // Threads that share one image's gradient each plan all its points.
  const bool starts_late = is_channels_last(input) || (input.size(0) == 1 && at::get_num_threads() > 1);
  if (input.dim() == 4 && mode == kBilinear) return samples <= 1 << (starts_late ? 14 : 13);
  if (input.dim() == 4 && mode == kNearest) return samples <= 1 << 15;
  return samples <= 1 << (mode == kNearest ? 14 : 9);
}

/// Whether setting up each of many images costs more than the kernels save on its few samples.
bool has_many_short_images(const at::Tensor& input, int64_t samples, int64_t mode) {
  return input.dim() == 4 && mode != kBicubic && input.size(0) >= 32 && samples < 40 * input.size(0);
}

/// Whether a few points stray far from a volume. PyTorch skips such points, where foveal's vectors still read.
bool has_few_stray_points(const at::Tensor& grid, int64_t padding) {
  return grid.dim() == 5 && padding == kZeros && grid.numel() <= int64_t{3} * 256 && !is_within(grid, 2);
}

/// Whether most of a few points in the middle of a grid are scattered.
template <typename T>
bool is_scattered(const at::Tensor& grid, int64_t height) {
  constexpr int64_t kProbes = 8;
  const int64_t columns = grid.size(2), points = grid.size(1) * columns;
  if (points < 4 * kProbes) return false;
  const auto image = grid.accessor<const T, 4>()[0];
  const auto row = [&](int64_t point) { return image[point / columns][point % columns][1]; };
  int64_t jumps = 0;
  for (int64_t point = points / 2; point < points / 2 + kProbes; ++point)
    jumps += geometry::is_scattered(row(point - 1), row(point), row(point + 1), double(height) / 2);
  return 2 * jumps > kProbes;
}

/// Whether both only wait for a cache line for each sample. PyTorch is then up to a fifth faster, if it has an image
/// for each thread, until the result is so large that its fresh pages cost more.
bool only_misses_cache(const at::Tensor& input, const at::Tensor& grid, int64_t samples, int64_t mode) {
  if (input.dim() != 4 || mode != kNearest || input.stride(3) != 1 || input.size(0) < at::get_num_threads())
    return false;
  if (grid.dim() != 4 || grid.size(3) != 2) return false;
  if (input.size(1) == 1) return false;  // checking the grid would cost more than is saved
  if (input.nbytes() / input.size(0) < 1 << 19 || samples * input.element_size() >= 1 << 25) return false;
  return grid.scalar_type() == at::kFloat ? is_scattered<float>(grid, input.size(2))
                                          : is_scattered<double>(grid, input.size(2));
}

/// Whether both only split few interleaved pixels into many planes, which PyTorch does faster on one thread.
bool only_splits_channels(const at::Tensor& input, int64_t samples, int64_t mode) {
  return input.dim() == 4 && mode == kNearest && input.size(1) >= 32 && is_channels_last(input) &&
         (input.size(0) == 1 || at::get_num_threads() == 1) && samples <= 1600 * input.size(0) * input.size(1);
}

/// Whether the call is that small, and PyTorch takes its arguments and has the derivatives that it may need.
bool is_small(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &grid = arguments[1].toTensor();
  const bool is_tracked = needs_gradient(arguments);
  if ((is_tracked && !kDifferentiatesGridSampleTwice) || has_tangent(arguments)) return false;
  const auto is_plain = [&](const at::Tensor& tensor) {
    return is_plain_on_host(tensor, input) && tensor.dim() >= 4 && tensor.numel() > 0;
  };
  if (!is_plain(input) || !is_plain(grid) || input.size(0) != grid.size(0)) return false;
  const int64_t mode = arguments[2].toInt(), padding = arguments[3].toInt();
  if (padding > kReflection || (input.dim() == 5 && mode == kBicubic)) return false;
  const int64_t samples = grid.numel() / grid.size(-1) * input.size(1);
  if (has_many_short_images(input, samples, mode)) return true;
  const bool scatters = is_tracked && input.requires_grad();
  if (!scatters && (only_misses_cache(input, grid, samples, mode) || only_splits_channels(input, samples, mode)))
    return true;
  return is_tracked && (is_short_with_gradient(input, samples, mode) || has_few_stray_points(grid, padding));
}

}  // namespace small_calls

bool is_too_small(c10::ArrayRef<c10::IValue> arguments, bool is_above_autograd) {
  // PyTorch turns infinite and huge coordinates into NaN or a crash. The grid is read for those once: above autograd if
  // there is a gradient, and otherwise below it.
  return small_calls::is_small(arguments) &&
         (needs_gradient(arguments) != is_above_autograd || is_within(arguments[1].toTensor(), 1024));
}

}  // namespace foveal::ops::grid_sample
