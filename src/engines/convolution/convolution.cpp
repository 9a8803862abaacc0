#include "engines/convolution/convolution.h"

#include <ATen/ops/zeros.h>

#include "engines/convolution/job.h"
#include "engines/convolution/rules.h"
#include "layer/launch.h"
#include "layer/tensors.h"

namespace foveal {
namespace {

using at::Tensor;
using c10::SymInt;

SymInt window_of(const Tensor& weight) {
  return c10::multiply_integers(weight.sym_sizes().slice(2));
}

/// Returns the result's sizes.
c10::SymDimVector check(const Convolution& call) {
  const auto& [checks, input, weight, offset, mask, axes, groups, offset_groups, use_mask, directions] = call;
  const int64_t rank = std::ssize(axes);
  checks.rank("input", input, rank + 2, rank == 2 ? "(N, C, H, W)" : "(N, C, D, H, W)");
  checks.floating("input", input);
  checks.map_extents("input", input.sym_sizes().slice(2));
  checks.rank("weight", weight, rank + 2, rank == 2 ? "(O, C / groups, KH, KW)" : "(O, C / groups, KD, KH, KW)");
  checks.map_extents("weight", weight.sym_sizes().slice(2));
  checks.same_device_and_dtype("weight", weight, "input", input);
  checks.rank(
      "offset", offset, rank + 2,
      rank == 2 ? "(N, 2 * offset_groups * KH * KW, H', W')" : "(N, 3 * offset_groups * KD * KH * KW, D', H', W')");
  const SymInt channels = input.sym_size(1), filters = weight.sym_size(0);
  c10::SymDimVector sizes{input.sym_size(0), filters};
  for (int64_t axis = 0; axis < rank; ++axis) {
    sizes.push_back(axes[axis].checked_positions(checks, input.sym_size(2 + axis), weight.sym_size(2 + axis)));
  }

  checks.at_least("groups", groups, 1);
  checks.at_least("offset_groups", offset_groups, 1);
  checks.that((channels % groups).sym_eq(0).sym_and((channels / groups).sym_eq(weight.sym_size(1))), "input must have ",
              groups, " groups of weight's ", weight.sym_size(1), " channels, but has ", channels, " channels");
  checks.that((filters % groups).sym_eq(0), "weight's filters must divide into ", groups, " groups, but are ", filters);
  checks.that((channels % offset_groups).sym_eq(0), "input's channels must divide into ", offset_groups,
              " offset groups, but are ", channels);
  checks.that(offset_groups.sym_le(offset.sym_size(1).max(1)),
              "offset_groups must be at most offset's channels, but is ", offset_groups);
  const auto check_planes = [&](const char* name, const Tensor& planes, int64_t per_step) {
    c10::SymDimVector own = sizes;
    own[1] = call.offset_groups * window_of(call.weight) * per_step;
    call.checks.shape(name, planes, own);
    call.checks.real(name, planes);
    call.checks.same_device(name, planes, "input", call.input);
  };
  check_planes("offset", offset, rank);
  if (use_mask) check_planes("mask", mask, 1);
  checks.directions(directions, "offset", offset);
  return sizes;
}

/// A bias is a constant, so it has no part in a derivative along directions.
bool has_bias_term(const Convolution& call) {
  return !call.directions || !call.directions->defined() || call.directions->sym_size(0) == 0;
}

/// Flattens the spatial axes into one. The result is a view for every tensor that foveal allocates, and for most
/// others.
Tensor flat(const Tensor& planes) {
  return planes.defined() ? planes.flatten(2) : planes;
}

/// Copies (groups, A, B) into a dense (groups, B, A). On a CPU, ATen's one copy of large weights would miss the cache
/// on every read, so this takes a band of rows at a time.
Tensor transpose_into(const Tensor& target, const Tensor& source) {
  const int64_t rows = source.size(1);
  const int64_t band = source.is_cpu() ? std::max<int64_t>(64, (1 << 16) / (source.size(0) * source.size(2))) : rows;
  for (int64_t first = 0; first < rows; first += band) {
    target.slice(2, first, first + band).copy_(source.slice(1, first, first + band).transpose(1, 2));
  }
  return target;
}

/// `gradients` are those for the input, the weights, the offsets and the mask, in a backward pass.
void run(const Convolution& call, const Tensor& weights, const Tensor& bias, const Tensor& samples,
         at::TensorList gradients = {}) {
  const at::ScalarType type = compute_type(call.input);
  const Tensor offsets = flat(readable(call.offset, type)),
               masks = call.use_mask ? flat(readable(call.mask, type)) : Tensor();
  const Tensor biases = packed(bias, type), moves = packed(call.directions, type), flat_samples = flat(samples);
  DeformConvJob job{!gradients.empty(),       {},
                    call.groups.expect_int(), call.offset_groups.expect_int(),
                    view_of(call.input),      view_of(weights),
                    view_of(offsets),         view_of(masks),
                    view_of(biases),          view_of(moves),
                    view_of(flat_samples)};
  job.axes[2] = {1, 1, 0, 1, 1};
  for (int axis = 0; axis < job.rank(); ++axis) {
    job.axes[axis] = call.axes.end()[-1 - axis].for_kernels(call.weight.size(-1 - axis), samples.size(-1 - axis));
  }
  if (job.is_backward) {
    job.input_gradient = view_of(gradients[0]);
    job.weight_gradient = view_of(gradients[1]);
    job.offset_gradient = view_of(flat(gradients[2]));
    job.mask_gradient = view_of(flat(gradients[3]));
  }
  launch(samples.device(), job);
}

}  // namespace

Tensor Convolution::forward(const Tensor& bias, bool contiguous) const {
  const c10::SymDimVector sizes = check(*this);
  if (bias.defined()) {
    checks.shape("bias", bias, {sizes[1]});
    checks.same_device_and_dtype("bias", bias, "input", input);
  }
  Tensor output = allocate(sizes, input.options(), keeps_channels_last(input, contiguous));
  if (!needs_values(output)) return output;
  const Tensor constant = has_bias_term(*this) ? bias : Tensor();
  if (input.numel() > 0) {
    // Flattening planes that are expanded along one axis copies them.
    const Tensor weights = packed(weight, input.scalar_type()), masks = use_mask ? mask : Tensor();
    const bool copies = (is_expanded(offset) || is_expanded(masks)) && !(directions && directions->defined());
    for_each_part({input, offset, masks, output}, 1, copies ? 4 * offset.numel() : 0, [&](at::TensorList own) {
      run({checks, own[0], weight, own[1], own[2], axes, groups, offset_groups, use_mask, directions}, weights,
          constant, own[3]);
    });
  } else {
    constant.defined() ? output.transpose(1, -1).copy_(constant) : output.zero_();
  }
  return output;
}

ConvolutionGradients Convolution::backward(const Tensor& grad, const c10::List<bool>& output_mask,
                                           std::optional<bool> channels_last) const {
  checks.shape("grad", grad, check(*this));
  checks.same_device_and_dtype("grad", grad, "input", input);
  checks.output_mask(output_mask, 5);

  // The backward kernels take each group's weights transposed, and return their gradient transposed too.
  const at::ScalarType type = compute_type(input);
  const c10::SymDimVector by_group{groups, weight.sym_size(0) / groups, weight.sym_size(1) * window_of(weight)};
  std::array<Tensor, 4> gradients;
  if (output_mask[0]) {
    gradients[0] =
        allocate(input.sym_sizes(), input.options(), channels_last ? *channels_last : is_channels_last(input));
  }
  if (output_mask[1]) gradients[1] = allocate({by_group[0], by_group[2], by_group[1]}, input.options().dtype(type));
  if (output_mask[2]) gradients[2] = allocate_gradient(offset, input);
  if (output_mask[3] && use_mask) gradients[3] = allocate_gradient(mask, input);
  if (std::ranges::any_of(gradients, needs_values)) {
    if (grad.numel() == 0 || input.numel() == 0) {
      fill_with_zeros(gradients);
    } else {
      const Tensor weights = allocate({by_group[0], by_group[2], by_group[1]}, input.options());
      run(*this, transpose_into(weights, weight.reshape_symint(by_group)), {}, grad, gradients);
    }
  }

  Tensor grad_weight, grad_bias;
  if (output_mask[1]) {
    grad_weight = allocate(weight.sym_sizes(), weight.options());
    if (needs_values(grad_weight)) transpose_into(grad_weight.view_symint(by_group), gradients[1]);
  }
  if (output_mask[4]) {
    grad_bias =
        has_bias_term(*this) ? sum_for_each_filter(grad) : at::zeros_symint({weight.sym_size(0)}, grad.options());
  }
  return {gradients[0], grad_weight, cast_gradient_to(offset, gradients[2]), cast_gradient_to(mask, gradients[3]),
          grad_bias};
}

bool is_same_padding(const Checks& checks, std::string_view padding) {
  checks.that(padding == "same" || padding == "valid", "padding must be numbers, \"same\" or \"valid\", but is \"",
              padding, "\"");
  return padding == "same";
}

std::optional<at::ScalarType> match_mixed_types(std::span<c10::IValue> arguments, c10::DeviceType device) {
  const auto type_of = [&](size_t index) {
    return arguments[arguments[index].isTensor() ? index : 0].toTensor().scalar_type();
  };
  constexpr size_t kInput = 0, kWeight = 1, kBias = 4;
  const at::ScalarType type = type_of(kInput);
  if (type_of(kWeight) == type && type_of(kBias) == type) return std::nullopt;
  if (device == c10::kCUDA && at::isReducedFloatingType(type)) {  // as conv2d, so that it runs on the tensor cores
    for (const size_t index : {kWeight, kBias}) {
      if (at::isFloatingType(type_of(index)) && type_of(index) != type)
        arguments[index] = arguments[index].toTensor().to(type);
    }
    return std::nullopt;
  }
  for (const size_t index : {kInput, kWeight, kBias}) {
    if (arguments[index].isTensor()) arguments[index] = widened(arguments[index].toTensor());
  }
  return type;
}

}  // namespace foveal
