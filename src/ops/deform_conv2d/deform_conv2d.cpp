#include <ATen/ops/zeros.h>
#include <foveal/deform_conv2d.h>

#include <limits>

#include "core/dispatch/checks.h"
#include "core/dispatch/operator.h"
#include "core/dispatch/tensors.h"
#include "core/launch.h"
#include "ops/deform_conv2d/job.h"
#include "ops/deform_conv2d/rules.h"

namespace foveal {
namespace {

using at::Tensor;
using c10::SymInt;
using MaybeTensor = std::optional<Tensor>;

struct AxisOptions {
  /// The number of output positions.
  SymInt checked_positions(const Checks& checks, const SymInt& extent, const SymInt& window) const {
    checks.at_least("stride", stride, 1);
    checks.at_least("padding", padding, 0);
    checks.at_least("dilation", dilation, 1);
    for (const SymInt& value : {stride, padding, dilation}) {
      checks.that(value.maybe_as_int().value_or(0) <= std::numeric_limits<int32_t>::max(),
                  "stride, padding and dilation must be below 2^31, but one is ", value);
    }
    const SymInt reach = dilation * (window - 1) + 1, padded = extent + padding * 2;
    checks.that(reach.sym_le(padded), "the dilated kernel must fit the padded input's ", padded, " pixels, but spans ",
                reach);
    return (padded - reach) / stride + 1;
  }

  ConvAxis with_window(int64_t size) const {
    return {size, stride.expect_int(), padding.expect_int(), dilation.expect_int()};
  }

  SymInt stride, padding, dilation;
};

/// In a type that kernels read, and with evenly spaced pixels.
Tensor flat_planes(const Tensor& tensor, at::ScalarType type) {
  if (!tensor.defined()) return tensor;
  const Tensor typed = readable(tensor, type);
  const bool is_flat = typed.size(2) == 1 || typed.size(3) == 1 || typed.stride(2) == typed.size(3) * typed.stride(3);
  return is_flat ? typed : typed.contiguous();
}

struct Convolution {
  /// Returns the result's sizes.
  c10::SymDimVector check() const {
    checks.rank("input", input, 4, "(N, C, H, W)");
    checks.floating("input", input);
    checks.map_extents("input", input.sym_sizes().slice(2));
    checks.rank("weight", weight, 4, "(O, C / groups, KH, KW)");
    checks.map_extents("weight", weight.sym_sizes().slice(2));
    checks.same_kind("weight", weight, "input", input);
    checks.rank("offset", offset, 4, "(N, 2 * offset_groups * KH * KW, H', W')");
    const SymInt channels = input.sym_size(1), filters = weight.sym_size(0),
                 window = weight.sym_size(2) * weight.sym_size(3);
    const SymInt rows = y.checked_positions(checks, input.sym_size(2), weight.sym_size(2));
    const SymInt columns = x.checked_positions(checks, input.sym_size(3), weight.sym_size(3));

    checks.at_least("groups", groups, 1);
    checks.at_least("offset_groups", offset_groups, 1);
    checks.that((channels % groups).sym_eq(0).sym_and((channels / groups).sym_eq(weight.sym_size(1))),
                "input must have ", groups, " groups of weight's ", weight.sym_size(1), " channels, but has ", channels,
                " channels");
    checks.that((filters % groups).sym_eq(0), "weight's filters must divide into ", groups, " groups, but are ",
                filters);
    checks.that((channels % offset_groups).sym_eq(0), "input's channels must divide into ", offset_groups,
                " offset groups, but are ", channels);
    checks.that(offset_groups.sym_le(offset.sym_size(1).max(1)),
                "offset_groups must be at most offset's channels, but is ", offset_groups);
    const auto check_planes = [&](const char* name, const Tensor& planes, int64_t per_step) {
      checks.shape(name, planes, {input.sym_size(0), offset_groups * window * per_step, rows, columns});
      checks.real(name, planes);
      checks.same_device(name, planes, "input", input);
    };
    check_planes("offset", offset, 2);
    if (use_mask) check_planes("mask", mask, 1);
    checks.directions(directions, "offset", offset);
    if (bias.defined()) {
      checks.shape("bias", bias, {filters});
      checks.same_kind("bias", bias, "input", input);
    }
    return {input.sym_size(0), filters, rows, columns};
  }

  /// A bias is a constant, so it has no part in a derivative along directions.
  bool has_bias_term() const { return !directions || !directions->defined() || directions->sym_size(0) == 0; }

  /// `gradients` are those for the input, the weights, the offsets and the mask, in a backward pass.
  void run(const Tensor& weights, const Tensor& samples, at::TensorList gradients = {}) const {
    const at::ScalarType type = compute_type(input);
    const Tensor offsets = flat_planes(offset, type), masks = flat_planes(use_mask ? mask : Tensor(), type);
    const Tensor biases = packed(has_bias_term() ? bias : Tensor(), type), moves = packed(directions, type);
    DeformConvJob job{!gradients.empty(),
                      y.with_window(weight.size(2)),
                      x.with_window(weight.size(3)),
                      groups.expect_int(),
                      offset_groups.expect_int(),
                      view_of(input),
                      view_of(weights),
                      view_of(offsets),
                      view_of(masks),
                      view_of(biases),
                      view_of(moves),
                      view_of(samples)};
    if (job.is_backward) {
      job.input_gradient = view_of(gradients[0]);
      job.weight_gradient = view_of(gradients[1]);
      job.offset_gradient = view_of(gradients[2]);
      job.mask_gradient = view_of(gradients[3]);
    }
    launch(input.device(), job);
  }

  Checks checks;
  Tensor input, weight, offset, mask, bias;
  AxisOptions y, x;
  SymInt groups, offset_groups;
  bool use_mask;
  MaybeTensor directions;
};

Tensor forward(const Tensor& input, const Tensor& weight, const Tensor& offset, const MaybeTensor& mask,
               const MaybeTensor& bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h,
               SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, const MaybeTensor& directions,
               bool contiguous) {
  const Convolution call{Checks("deform_conv2d"),
                         input,
                         weight,
                         offset,
                         mask.value_or(Tensor()),
                         bias.value_or(Tensor()),
                         {stride_h, pad_h, dilation_h},
                         {stride_w, pad_w, dilation_w},
                         groups,
                         offset_groups,
                         use_mask,
                         directions};
  const c10::SymDimVector sizes = call.check();
  Tensor output = allocate(sizes, input.options(), keeps_channels_last(input, contiguous));
  if (!needs_values(output)) return output;
  if (input.numel() == 0)
    return call.bias.defined() && call.has_bias_term() ? output.copy_(call.bias.view({-1, 1, 1})) : output.zero_();
  call.run(packed(weight, compute_type(input)), output);
  return output;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> backward(
    const Tensor& grad, const Tensor& input, const Tensor& weight, const Tensor& offset, const MaybeTensor& mask,
    SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups,
    SymInt offset_groups, bool use_mask, const c10::List<bool>& output_mask, std::optional<bool> channels_last,
    const MaybeTensor& directions) {
  const Convolution call{Checks("deform_conv2d_backward"),
                         input,
                         weight,
                         offset,
                         mask.value_or(Tensor()),
                         Tensor(),
                         {stride_h, pad_h, dilation_h},
                         {stride_w, pad_w, dilation_w},
                         groups,
                         offset_groups,
                         use_mask,
                         directions};
  call.checks.shape("grad", grad, call.check());
  call.checks.same_kind("grad", grad, "input", input);
  call.checks.output_mask(output_mask, 5);

  // Kernels take the weights of each group transposed, and give their gradient likewise.
  const at::ScalarType type = compute_type(input);
  const c10::SymDimVector by_group{groups, weight.sym_size(0) / groups,
                                   weight.sym_size(1) * weight.sym_size(2) * weight.sym_size(3)};
  std::vector<Tensor> gradients(4);
  if (output_mask[0])
    gradients[0] =
        allocate(input.sym_sizes(), input.options(), channels_last ? *channels_last : is_channels_last(input));
  if (output_mask[1]) gradients[1] = allocate({by_group[0], by_group[2], by_group[1]}, input.options().dtype(type));
  if (output_mask[2]) gradients[2] = allocate_gradient(offset, input);
  if (output_mask[3] && use_mask) gradients[3] = allocate_gradient(call.mask, input);
  if (std::ranges::any_of(gradients, needs_values)) {
    if (grad.numel() == 0 || input.numel() == 0) {
      fill_with_zeros(gradients);
    } else {
      call.run(packed(weight.reshape_symint(by_group).transpose(1, 2), type), flat_planes(grad, type), gradients);
    }
  }

  Tensor grad_weight, grad_bias;
  if (output_mask[1]) {
    grad_weight = allocate(weight.sym_sizes(), weight.options());
    if (needs_values(grad_weight)) grad_weight.view_symint(by_group).copy_(gradients[1].transpose(1, 2));
  }
  if (output_mask[4])
    grad_bias = call.has_bias_term() ? grad.sum({0, 2, 3}) : at::zeros_symint({weight.sym_size(0)}, grad.options());
  return {gradients[0], grad_weight, as_gradient_of(offset, gradients[2]), as_gradient_of(call.mask, gradients[3]),
          grad_bias};
}

/// Under autocast the input may be 16-bit while the parameters are not. None is lowered, and the result has the input's
/// type.
std::optional<at::ScalarType> widen_mixed_types(std::span<c10::IValue> arguments, c10::DeviceType /*device*/) {
  const auto type_of = [&](size_t index) {
    return arguments[arguments[index].isTensor() ? index : 0].toTensor().scalar_type();
  };
  constexpr size_t kInput = 0, kWeight = 1, kBias = 4;
  const at::ScalarType type = type_of(kInput);
  if (type_of(kWeight) == type && type_of(kBias) == type) return std::nullopt;
  for (const size_t index : {kInput, kWeight, kBias}) {
    if (arguments[index].isTensor()) arguments[index] = widened(arguments[index].toTensor());
  }
  return type;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  define<forward>(library,
                  {.schema = "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor? mask, Tensor? bias, "
                             "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
                             "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, "
                             "Tensor? directions=None, bool contiguous=False) -> Tensor",
                   .rules = deform_conv_rules({kOutput}),
                   .autocast = widen_mixed_types});
  define<backward>(library,
                   {"deform_conv2d_backward(Tensor grad, Tensor input, Tensor weight, Tensor offset, Tensor? mask, "
                    "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
                    "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask, bool[] output_mask, "
                    "bool? channels_last=None, Tensor? directions=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
                    deform_conv_rules({"input", "weight", "offset", "mask", "bias"})});
}

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
                         const at::Tensor& mask, const at::Tensor& bias, int64_t stride_h, int64_t stride_w,
                         int64_t pad_h, int64_t pad_w, int64_t dilation_h, int64_t dilation_w, int64_t groups,
                         int64_t offset_groups, bool use_mask) {
  return invoke_for_tensor("foveal::deform_conv2d", input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w,
                           dilation_h, dilation_w, groups, offset_groups, use_mask);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight, const at::Tensor& offset,
    const at::Tensor& mask, int64_t stride_h, int64_t stride_w, int64_t pad_h, int64_t pad_w, int64_t dilation_h,
    int64_t dilation_w, int64_t groups, int64_t offset_groups, bool use_mask, std::array<bool, 5> output_mask) {
  return invoke_for_tensors<5>("foveal::deform_conv2d_backward", grad, input, weight, offset, mask, stride_h, stride_w,
                               pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask, output_mask);
}

}  // namespace foveal
