#include <foveal/correlation.h>

#include "layer/autograd/form.h"
#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/correlation/job.h"

namespace foveal {
namespace ops::correlation {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

struct Correlation {
  /// Returns the result's sizes.
  c10::SymDimVector check(const Checks& checks) const {
    checks.rank("input1", first, 4, "(N, C, H, W)");
    checks.floating("input1", first);
    checks.map_extents("input1", first.sym_sizes().slice(2));
    checks.rank("input2", second, 4, "(N, C, H, W)");
    const Tensor& sized = coordinates.defined() ? second : first;
    checks.shape("input2", second, {first.sym_size(0), first.sym_size(1), sized.sym_size(2), sized.sym_size(3)});
    checks.map_extents("input2", second.sym_sizes().slice(2));
    checks.same_device_and_dtype("input2", second, "input1", first);
    // A window's scratch memory grows with the square of the radius, and float32 must hold its reach exactly.
    for (const int64_t own : radius) checks.that(own >= 0 && own <= 255, "radius must be in [0, 255], but is ", own);
    checks.that(dilation >= 1 && dilation <= 32768, "dilation must be in [1, 32768], but is ", dilation);
    if (coordinates.defined()) {
      checks.shape("coordinates", coordinates, {first.sym_size(0), 2, first.sym_size(2), first.sym_size(3)});
      checks.real("coordinates", coordinates);
      checks.same_device("coordinates", coordinates, "input1", first);
      checks.directions(directions, "coordinates", coordinates);
    } else {
      checks.that(!directions || !directions->defined(), "directions need coordinates, but there are none");
    }
    return {first.sym_size(0), 2 * radius[1] + 1, 2 * radius[0] + 1, first.sym_size(2), first.sym_size(3)};
  }

  /// `gradients` are those for both inputs and the coordinates, in a backward pass.
  void run(const Tensor& samples, at::TensorList gradients = {}) const {
    const bool repeats_channel = coordinates.defined() && second.size(1) > 1 && second.stride(1) == 0;
    // The second map's own gradient has the full size anyway.
    if (repeats_channel && (gradients.empty() || !gradients[1].defined()))
      return run_on_one_channel(samples, gradients);
    const Tensor centres = converted(coordinates, compute_type(first)), moves = packed(directions, compute_type(first));
    CorrelationJob job{!gradients.empty(), {{int(radius[0]), int(radius[1])}, int(dilation), centres.defined()},
                       view_of(first),     view_of(second),
                       view_of(centres),   view_of(moves),
                       view_of(samples)};
    if (job.is_backward) {
      job.first_gradient = view_of(gradients[0]);
      job.second_gradient = view_of(gradients[1]);
      job.coordinates_gradient = view_of(gradients[2]);
    }
    launch(first.device(), job);
  }

  /// A lookup packs the second map channels-last. If that map broadcasts one channel, this avoids the full copy by
  /// summing the first map over its channels.
  void run_on_one_channel(const Tensor& samples, at::TensorList gradients) const {
    const at::ScalarType type = compute_type(first);
    const Tensor sums = first.sum(1, /*keepdim=*/true, type), plane = converted(second.narrow(1, 0, 1), type);
    const Correlation narrow{sums, plane, coordinates, radius, dilation, directions};
    if (gradients.empty()) {
      const Tensor wide = samples.scalar_type() == type ? samples : allocate(samples.sym_sizes(), sums.options());
      narrow.run(wide);
      return void(samples.copy_(wide));
    }
    const Tensor for_sums = gradients[0].defined() ? allocate(sums.sym_sizes(), sums.options()) : Tensor();
    narrow.run(converted(samples, type), {for_sums, Tensor(), gradients[2]});
    if (for_sums.defined()) gradients[0].copy_(for_sums);
  }

  const Tensor &first, &second;
  Tensor coordinates;
  std::array<int64_t, 2> radius;  // x first
  int64_t dilation;
  const MaybeTensor& directions;
};

/// `input1` is (N, C, H, W), `input2` is (N, C, H2, W2), and `coordinates` is (N, 2, H, W).
/// Returns (N, 2 * radius + 1, 2 * radius_x + 1, H, W), where `radius_x` is `radius` by default.
Tensor forward(const Tensor& input1, const Tensor& input2, int64_t radius, const MaybeTensor& coordinates,
               int64_t dilation, const MaybeTensor& directions, std::optional<int64_t> radius_x) {
  const Correlation call{input1,   input2,    coordinates.value_or(Tensor()), {radius_x.value_or(radius), radius},
                         dilation, directions};
  const c10::SymDimVector sizes = call.check(Checks("correlation"));
  Tensor output = allocate(sizes, input1.options());
  if (needs_values(output)) input1.numel() > 0 ? call.run(output) : void(output.zero_());
  return output;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& input1, const Tensor& input2,
                                            int64_t radius, const MaybeTensor& coordinates, int64_t dilation,
                                            const c10::List<bool>& output_mask,
                                            const std::optional<c10::List<bool>>& channels_last,
                                            const MaybeTensor& directions, std::optional<int64_t> radius_x) {
  const Checks checks("correlation_backward");
  const Correlation call{input1,   input2,    coordinates.value_or(Tensor()), {radius_x.value_or(radius), radius},
                         dilation, directions};
  checks.shape("grad", grad, call.check(checks));
  checks.same_device_and_dtype("grad", grad, "input1", input1);
  checks.output_mask(output_mask, 3);
  const c10::List<bool> formats =
      channels_last.value_or(c10::List<bool>({is_channels_last(input1), is_channels_last(input2)}));
  checks.that(formats.size() == 2, "channels_last must hold 2 flags, but holds ", formats.size());
  std::array<Tensor, 3> gradients;
  if (output_mask[0]) gradients[0] = allocate(input1.sym_sizes(), input1.options(), formats[0]);
  if (output_mask[1]) gradients[1] = allocate(input2.sym_sizes(), input2.options(), formats[1]);
  if (output_mask[2] && call.coordinates.defined()) {
    gradients[2] = allocate(call.coordinates.sym_sizes(), input1.options().dtype(compute_type(input1)));
  }
  if (std::ranges::any_of(gradients, needs_values))
    input1.numel() > 0 ? call.run(grad, gradients) : fill_with_zeros(gradients);
  return {gradients[0], gradients[1], cast_gradient_to(call.coordinates, gradients[2])};
}

Values partials(Call&& call, const Wanted& wanted) {
  call.set("channels_last",
           c10::List<bool>({call.layout("input1").channels_last, call.layout("input2").channels_last}));
  return fused_partials("foveal::correlation", "foveal::correlation_backward", {"input1", "input2", "coordinates"},
                        std::move(call), wanted);
}

/// Under autocast, a map that has been warped is float32 where the other is not.
std::optional<at::ScalarType> widen_mixed_maps(std::span<c10::IValue> arguments, c10::DeviceType /*device*/) {
  const Tensor first = arguments[0].toTensor(), second = arguments[1].toTensor();
  if (first.defined() && second.defined() && first.dtype() != second.dtype())
    arguments[0] = widened(first), arguments[1] = widened(second);
  return std::nullopt;
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput, "input1", "input2"}, .coordinates = "coordinates", .partials = partials};
  define<forward>(library,
                  {.schema = "correlation(Tensor input1, Tensor input2, int radius, Tensor? coordinates, int dilation, "
                             "Tensor? directions=None, int? radius_x=None) -> Tensor",
                   .rules = rules_of(form, {kOutput}),
                   .autocast = widen_mixed_maps});
  define<backward>(library, {"correlation_backward(Tensor grad, Tensor input1, Tensor input2, int radius, "
                             "Tensor? coordinates, int dilation, bool[] output_mask, bool[]? channels_last=None, "
                             "Tensor? directions=None, int? radius_x=None) -> (Tensor, Tensor, Tensor)",
                             rules_of(form, {"input1", "input2", "coordinates"})});
}

void check_radius(const char* name, at::IntArrayRef radius) {
  Checks(name).that(radius.size() == 1 || radius.size() == 2, "radius must be one number or two, but is ", radius);
}

}  // namespace ops::correlation

at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2, at::IntArrayRef radius,
                       const at::Tensor& coordinates, int64_t dilation) {
  ops::correlation::check_radius("correlation", radius);
  return invoke_for_tensor("foveal::correlation", input1, input2, radius.front(), coordinates, dilation,
                           /*directions=*/std::nullopt, radius.back());
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                                                    const at::Tensor& input2, at::IntArrayRef radius,
                                                                    const at::Tensor& coordinates, int64_t dilation,
                                                                    std::array<bool, 3> output_mask) {
  ops::correlation::check_radius("correlation_backward", radius);
  return invoke_for_tensors<3>("foveal::correlation_backward", grad, input1, input2, radius.front(), coordinates,
                               dilation, output_mask, /*channels_last=*/std::nullopt, /*directions=*/std::nullopt,
                               radius.back());
}

at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                       const at::Tensor& coordinates, int64_t dilation) {
  return correlation(input1, input2, {radius, radius}, coordinates, dilation);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                                                    const at::Tensor& input2, int64_t radius,
                                                                    const at::Tensor& coordinates, int64_t dilation,
                                                                    std::array<bool, 3> output_mask) {
  return correlation_backward(grad, input1, input2, {radius, radius}, coordinates, dilation, output_mask);
}

}  // namespace foveal
