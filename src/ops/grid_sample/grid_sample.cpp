#include <foveal/grid_sample.h>

#include "core/dispatch/checks.h"
#include "core/dispatch/form.h"
#include "core/dispatch/operator.h"
#include "core/dispatch/tensors.h"
#include "core/launch.h"
#include "ops/grid_sample/job.h"

namespace foveal {
namespace {

using at::Tensor;

/// A checked call.
struct Sampling {
  Sampling(const Checks& checks, const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding,
           bool align_corners, const std::optional<Tensor>& directions)
      : input(input), grid(grid), directions(directions) {
    const bool is_volume = input.defined() && input.dim() == 5;
    const int64_t rank = is_volume ? 3 : 2;
    checks.rank("input", input, rank + 2, "(N, C, H, W) or (N, C, D, H, W)");
    checks.floating("input", input);
    checks.map_extents("input", input.sym_sizes().slice(2));
    checks.rank("grid", grid, rank + 2, is_volume ? "(N, D, H, W, 3) for a volume" : "(N, H, W, 2) for an image");
    c10::SymDimVector sizes(grid.sym_sizes());
    sizes.front() = input.sym_size(0);
    sizes.back() = rank;
    checks.shape("grid", grid, sizes);
    checks.real("grid", grid);
    checks.same_device("grid", grid, "input", input);
    checks.directions(directions, "grid", grid);
    checks.that(mode >= 0 && mode <= 2, "interpolation_mode must be 0 (bilinear), 1 (nearest) or 2 (bicubic), but is ",
                mode);
    checks.that(padding >= 0 && padding <= 2, "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), but is ",
                padding);

    constexpr int kWidths[] = {2, 1, 4};
    options = {kWidths[mode], geometry::Padding(padding), align_corners};
    sample_sizes = {input.sym_size(0), input.sym_size(1)};
    sample_sizes.append(sizes.begin() + 1, sizes.end() - 1);
  }

  /// `gradients` are those for the input and the grid, in a backward pass.
  void run(const Tensor& samples, at::TensorList gradients = {}) const {
    const Tensor points = converted(grid, compute_type(input)), moves = packed(directions, compute_type(input));
    GridSampleJob job{{!gradients.empty(), options, view_of(input), view_of(samples)}, view_of(points), view_of(moves)};
    job.points.order = job.directions.size[0];
    if (job.points.is_backward) {
      job.points.input_gradient = view_of(gradients[0]);
      job.points.contracts = gradients[1].defined();
      job.grid_gradient = view_of(gradients[1]);
    }
    launch(input.device(), job);
  }

  const Tensor &input, &grid;
  const std::optional<Tensor>& directions;
  Interpolation options{};
  c10::SymDimVector sample_sizes;
};

Tensor forward(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding, bool align_corners,
               const std::optional<Tensor>& directions, bool contiguous) {
  const Sampling sampling(Checks("grid_sample"), input, grid, mode, padding, align_corners, directions);
  Tensor output = allocate(sampling.sample_sizes, input.options(), keeps_channels_last(input, contiguous));
  if (needs_values(output)) sampling.run(output);
  return output;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& grid, int64_t mode,
                                    int64_t padding, bool align_corners, const c10::List<bool>& output_mask,
                                    std::optional<bool> channels_last, const std::optional<Tensor>& directions) {
  const Checks checks("grid_sample_backward");
  const Sampling sampling(checks, input, grid, mode, padding, align_corners, directions);
  checks.shape("grad", grad, sampling.sample_sizes);
  checks.same_kind("grad", grad, "input", input);
  checks.output_mask(output_mask, 2);
  std::array<Tensor, 2> gradients;
  if (output_mask[0]) {
    gradients[0] =
        allocate(input.sym_sizes(), input.options(), channels_last ? *channels_last : is_channels_last(input));
  }
  if (output_mask[1]) gradients[1] = allocate(grid.sym_sizes(), input.options().dtype(compute_type(input)));
  if (std::ranges::any_of(gradients, needs_values)) {
    grad.numel() > 0 ? sampling.run(grad, gradients) : fill_with_zeros(gradients);
  }
  return {gradients[0], as_gradient_of(grid, gradients[1])};
}

Values partials(Call&& call, const Wanted& wanted) {
  call.set("channels_last", call.keeps_channels_last(call.layout("input")));
  return fused_partials("foveal::grid_sample", "foveal::grid_sample_backward", {"input", "grid"}, std::move(call),
                        wanted);
}

/// The result has the type that PyTorch's has under autocast: float32 on a CPU, and the wider argument's on a GPU.
std::optional<at::ScalarType> widen_input(std::span<c10::IValue> arguments, c10::DeviceType device) {
  const at::Tensor &input = arguments[0].toTensor(), &grid = arguments[1].toTensor();
  const bool is_as_wide = input.defined() && grid.defined() && input.scalar_type() == grid.scalar_type();
  if (device == c10::kCPU || !is_as_wide) arguments[0] = widened(input);
  return std::nullopt;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput, "input"}, .coordinates = "grid", .partials = partials};
  define<forward>(library,
                  {.schema = "grid_sample(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
                             "bool align_corners, Tensor? directions=None, bool contiguous=False) -> Tensor",
                   .rules = rules_of(form, {kOutput}),
                   .autocast = widen_input});
  define<backward>(library, {"grid_sample_backward(Tensor grad, Tensor input, Tensor grid, int interpolation_mode, "
                             "int padding_mode, bool align_corners, bool[] output_mask, bool? channels_last=None, "
                             "Tensor? directions=None) -> (Tensor, Tensor)",
                             rules_of(form, {"input", "grid"})});
}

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
