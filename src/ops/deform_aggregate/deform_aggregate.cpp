#include <foveal/deform_aggregate.h>

#include <cmath>

#include "engines/attention/attention.h"
#include "layer/autograd/form.h"
#include "layer/operator.h"
#include "layer/window.h"

namespace foveal {
namespace ops::deform_aggregate {

using at::IntArrayRef;
using at::Tensor;

struct Aggregation {
  /// Returns the result's sizes.
  c10::SymDimVector check(const Checks& checks) const {
    const auto& [input, offset, mask, directions, head_axis] = call;
    checks.rank("input", input, 4, "(N, H, W, groups * depth)");
    checks.floating("input", input);
    checks.map_extents("input", input.sym_sizes().slice(1, 2));
    for (const auto& [name, pair] :
         {std::pair{"kernel_size", kernel_size}, {"stride", stride}, {"padding", padding}, {"dilation", dilation}}) {
      checks.that(pair.size() == 2, name, " must hold two numbers, but is ", pair);
    }
    for (const int64_t size : kernel_size) {
      checks.that(size >= 1 && size < 1 << 15, "kernel_size must be in [1, 32768), but is ", kernel_size);
    }
    checks.that(std::isfinite(offset_scale), "offset_scale must be finite, but is ", offset_scale);
    checks.rank("offset", offset, 6, "(N, H', W', groups, K, 2)");
    const c10::SymInt groups = offset.sym_size(3), channels = input.sym_size(3);
    checks.at_least("offset's groups", groups, 1);
    checks.that((channels % groups).sym_eq(0), "input's channels must divide into offset's ", groups,
                " groups, but are ", channels);
    const c10::SymDimVector sizes{input.sym_size(0),
                                  options(0).checked_positions(checks, input.sym_size(1), kernel_size[0]),
                                  options(1).checked_positions(checks, input.sym_size(2), kernel_size[1]),
                                  groups,
                                  kernel_size[0] * kernel_size[1],
                                  2};
    checks.shape("offset", offset, sizes);
    checks.shape("mask", mask, c10::SymIntArrayRef(sizes).slice(0, 5));
    for (const auto& [name, tensor] : {std::pair{"offset", &offset}, {"mask", &mask}}) {
      checks.real(name, *tensor);
      checks.same_device(name, *tensor, "input", input);
    }
    checks.directions(directions, "offset", offset);
    return {sizes[0], sizes[1], sizes[2], channels};
  }

  WindowOptions options(int axis) const { return {stride[axis], padding[axis], dilation[axis]}; }

  AttentionJob operator()() const {
    static constexpr int64_t kStart = 0;
    const auto window = [&](int axis) {
      return options(axis).for_kernels(kernel_size[axis], call.locations.size(1 + axis));
    };
    return {.kind = AttentionJob::Locations::kOffsets,
            .points = call.locations.size(4),
            .shapes = call.value.sizes().data() + 1,
            .starts = &kStart,
            .window = {window(1), window(0)},
            .offset_scale = offset_scale,
            .propagates_nan = propagates_nan};
  }

  AttentionCall call;
  IntArrayRef kernel_size, stride, padding, dilation;
  double offset_scale;
  bool propagates_nan;
};

/// `input` is (N, H, W, C), `offset` is (N, H', W', groups, K, 2), and `mask` is (N, H', W', groups, K).
/// Returns (N, H', W', C).
Tensor forward(const Tensor& input, const Tensor& offset, const Tensor& mask, IntArrayRef kernel_size,
               IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, double offset_scale,
               const std::optional<Tensor>& directions, bool propagate_nan) {
  const Aggregation aggregation{{input, offset, mask, directions, /*head_axis=*/3},
                                kernel_size,
                                stride,
                                padding,
                                dilation,
                                offset_scale,
                                propagate_nan};
  return aggregation.call.forward(aggregation.check(Checks("deform_aggregate")), aggregation);
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& offset,
                                            const Tensor& mask, IntArrayRef kernel_size, IntArrayRef stride,
                                            IntArrayRef padding, IntArrayRef dilation, double offset_scale,
                                            const c10::List<bool>& output_mask, const std::optional<Tensor>& directions,
                                            bool propagate_nan) {
  const Checks checks("deform_aggregate_backward");
  const Aggregation aggregation{{input, offset, mask, directions, /*head_axis=*/3},
                                kernel_size,
                                stride,
                                padding,
                                dilation,
                                offset_scale,
                                propagate_nan};
  checks.shape("grad", grad, aggregation.check(checks));
  checks.same_device_and_dtype("grad", grad, "input", input);
  checks.output_mask(output_mask, 3);
  return aggregation.call.backward(grad, output_mask, aggregation);
}

Values partials(Call&& call, const Wanted& wanted) {
  return fused_partials("foveal::deform_aggregate", "foveal::deform_aggregate_backward", {"input", "offset", "mask"},
                        std::move(call), wanted);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput, "input", "mask"}, .coordinates = "offset", .partials = partials};
  define<forward>(
      library,
      {"deform_aggregate(Tensor input, Tensor offset, Tensor mask, int[] kernel_size, int[] stride, "
       "int[] padding, int[] dilation, float offset_scale, Tensor? directions=None, bool propagate_nan=True) -> Tensor",
       rules_of(form, {kOutput})});
  define<backward>(library,
                   {"deform_aggregate_backward(Tensor grad, Tensor input, Tensor offset, Tensor mask, "
                    "int[] kernel_size, int[] stride, int[] padding, int[] dilation, float offset_scale, "
                    "bool[] output_mask, Tensor? directions=None, bool propagate_nan=True) -> (Tensor, Tensor, Tensor)",
                    rules_of(form, {"input", "offset", "mask"})});
}

}  // namespace ops::deform_aggregate

at::Tensor deform_aggregate(const at::Tensor& input, const at::Tensor& offset, const at::Tensor& mask,
                            at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding,
                            at::IntArrayRef dilation, double offset_scale) {
  return invoke_for_tensor("foveal::deform_aggregate", input, offset, mask, kernel_size, stride, padding, dilation,
                           offset_scale);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> deform_aggregate_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& offset, const at::Tensor& mask,
    at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
    double offset_scale, std::array<bool, 3> output_mask) {
  return invoke_for_tensors<3>("foveal::deform_aggregate_backward", grad, input, offset, mask, kernel_size, stride,
                               padding, dilation, offset_scale, output_mask);
}

}  // namespace foveal
