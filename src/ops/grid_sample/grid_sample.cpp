#include <foveal/grid_sample.h>

#include "engines/points/sampling.h"
#include "layer/accelerate/redirection.h"
#include "layer/finite.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/grid_sample/small_calls.h"

namespace foveal {
namespace ops::grid_sample {

using at::Tensor;

geometry::Units units_of(bool align_corners) {
  return align_corners ? geometry::Units::kCentres : geometry::Units::kEdges;
}

const std::optional<Tensor> kNoDirections;
constexpr int64_t kBilinear = 0, kBicubic = 2, kZeros = 0;

/// The coordinate that PyTorch's CPU kernels in effect substitute for a NaN, or NaN if they propagate it.
float nan_in_pytorch(int64_t rank, int64_t mode, int64_t padding) {
  if (mode >= kBicubic || (rank == 2 && mode == kBilinear && padding == kZeros)) return NAN;
  if (padding == kZeros) return -INFINITY;
  return rank == 2 ? -1 : 1;
}

/// The bilinear derivative along x uses only the weights along y. So if only x is NaN, as in a stereo warp, PyTorch's
/// gradient for x is that of an out-of-bounds point: zero. `for_grid` and `grid` are (N, H, W, 2), and `grad` is (N, C,
/// H, W).
void clear_lone_nan_gradients(const Tensor& for_grid, const Tensor& grid, const Tensor& grad) {
  if (!needs_values(for_grid) || is_surely_finite(for_grid)) return;
  const Tensor is_lone = grid.isnan().logical_and_(grid.flip(-1).isfinite());
  for_grid.masked_fill_(is_lone.logical_and(grad.isfinite().all(1).unsqueeze(-1)), 0);
}

/// Between the centres of an axis of one pixel, all coordinates are in bounds, so none can stand for a NaN that PyTorch
/// pads. Returns the mask of such points, shaped to match the samples, or an undefined tensor on other maps.
Tensor unpadded_nans(const Sampling& sampling, const Tensor& grid, bool align_corners) {
  const bool pads = sampling.nan_coordinate == -INFINITY && sampling.input.is_floating_point();
  if (!pads || !align_corners || !needs_values(grid) || std::ranges::count(sampling.input.sizes().slice(2), 1) == 0)
    return {};
  return grid.isnan().any(-1).unsqueeze(1);
}

/// `input` is (N, C, [D,] H, W), and `grid` is (N, [D',] H', W', rank). Returns (N, C, [D',] H', W').
Tensor forward(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding, bool align_corners,
               const std::optional<Tensor>& directions, bool contiguous, bool propagate_nan) {
  Sampling sampling(Checks("grid_sample"), input, mode, padding, units_of(align_corners), {}, directions);
  sampling.read_grid("grid", grid, /*is_flow=*/false);
  if (!propagate_nan) sampling.nan_coordinate = nan_in_pytorch(sampling.rank(), mode, padding);
  Tensor samples = sampling.gather_grid(contiguous);
  if (const Tensor nans = unpadded_nans(sampling, grid, align_corners); nans.defined()) samples.masked_fill_(nans, 0);
  return samples;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& grid, int64_t mode,
                                    int64_t padding, bool align_corners, const c10::List<bool>& output_mask,
                                    std::optional<bool> channels_last, const std::optional<Tensor>& directions,
                                    bool propagate_nan) {
  Sampling sampling(Checks("grid_sample_backward"), input, mode, padding, units_of(align_corners), {}, directions);
  sampling.read_grid("grid", grid, /*is_flow=*/false);
  if (!propagate_nan) sampling.nan_coordinate = nan_in_pytorch(sampling.rank(), mode, padding);
  const Tensor nans = unpadded_nans(sampling, grid, align_corners);
  if (nans.defined()) sampling.checks.shape("grad", grad, sampling.sample_sizes);
  auto gradients =
      sampling.backward_grid(nans.defined() ? grad.masked_fill(nans, 0) : grad, output_mask, channels_last);
  if (!propagate_nan && sampling.rank() == 2 && mode == kBilinear && padding == kZeros)
    clear_lone_nan_gradients(std::get<1>(gradients), grid, grad);
  return gradients;
}

/// The label mode as in nnU-Net's augmentation, for its adapter.
Tensor coarse_labels(const Tensor& input, const Tensor& grid, int64_t padding, bool align_corners, double fill) {
  Sampling sampling(Checks("grid_sample"), input, kLabelMode, padding, units_of(align_corners),
                    at::ArrayRef<double>(fill), kNoDirections);
  sampling.read_grid("grid", grid, /*is_flow=*/false);
  sampling.vote_coarsely();
  return sampling.gather_grid(/*contiguous=*/true);
}

/// The result has the type that PyTorch's has under autocast: float32 on a CPU, and the wider argument's on a GPU.
std::optional<at::ScalarType> widen_input(std::span<c10::IValue> arguments, c10::DeviceType device) {
  const at::Tensor &input = arguments[0].toTensor(), &grid = arguments[1].toTensor();
  const bool is_as_wide = input.defined() && grid.defined() && input.scalar_type() == grid.scalar_type();
  if (device == c10::kCPU || !is_as_wide) arguments[0] = widened(input);
  return std::nullopt;
}

/// PyTorch's operator has no modes beyond its three, so foveal's further ones must be refused.
void keep_to_pytorchs_modes(torch::jit::Stack& call) {
  if (call[2].toInt() > kBicubic || call[3].toInt() > 2) call[2] = -1;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  for (const char* original : {"aten::grid_sampler_2d", "aten::grid_sampler_3d"}) {
    offer({.original = original,
           .replacement = "foveal::grid_sample",
           .fixed = {{"contiguous", true}, {"propagate_nan", false}},
           .adapt = keep_to_pytorchs_modes,
           .is_too_small = is_too_small});
  }
  library.def("_coarse_labels(Tensor input, Tensor grid, int padding_mode, bool align_corners, float fill) -> Tensor",
              coarse_labels);
  const Form form = sampling_form("foveal::grid_sample", "foveal::grid_sample_backward", "grid");
  define<forward>(library,
                  {.schema = "grid_sample(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
                             "bool align_corners, Tensor? directions=None, bool contiguous=False, "
                             "bool propagate_nan=True) -> Tensor",
                   .rules = rules_of(form, {kOutput}),
                   .autocast = widen_input});
  define<backward>(library, {"grid_sample_backward(Tensor grad, Tensor input, Tensor grid, int interpolation_mode, "
                             "int padding_mode, bool align_corners, bool[] output_mask, bool? channels_last=None, "
                             "Tensor? directions=None, bool propagate_nan=True) -> (Tensor, Tensor)",
                             rules_of(form, {"input", "grid"})});
}

}  // namespace ops::grid_sample

at::Tensor grid_sample(const at::Tensor& input, const at::Tensor& grid, int64_t interpolation_mode,
                       int64_t padding_mode, bool align_corners) {
  return invoke_for_tensor("foveal::grid_sample", input, grid, interpolation_mode, padding_mode, align_corners);
}

std::tuple<at::Tensor, at::Tensor> grid_sample_backward(const at::Tensor& grad, const at::Tensor& input,
                                                        const at::Tensor& grid, int64_t interpolation_mode,
                                                        int64_t padding_mode, bool align_corners,
                                                        std::array<bool, 2> output_mask) {
  return invoke_for_tensors<2>("foveal::grid_sample_backward", grad, input, grid, interpolation_mode, padding_mode,
                               align_corners, output_mask);
}

}  // namespace foveal
