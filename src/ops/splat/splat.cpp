// Splatting is the adjoint of flow_warp: its input takes the role of that operator's samples, and its result that of
// the map.
#include <ATen/ops/cat.h>
#include <foveal/splat.h>

#include "engines/points/sampling.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal {
namespace ops::splat {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

Sampling along_flow(const Checks& checks, const Tensor& map, const Tensor& flow, const MaybeTensor& directions) {
  Sampling sampling(checks, map, /*mode=*/0, /*padding=*/0, geometry::Units::kPixels, {}, directions);
  sampling.read_grid("flow", flow, /*is_flow=*/true);
  return sampling;
}

c10::SymDimVector with_channels(const Tensor& input, int64_t channels) {
  c10::SymDimVector sizes(input.sym_sizes());
  sizes[1] = channels;
  return sizes;
}

void check(const Checks& checks, const Tensor& input, const Tensor& flow, const MaybeTensor& directions) {
  if (input.defined()) checks.floating("input", input);
  checks.shape("flow", flow, with_channels(input, along_flow(checks, input, flow, directions).rank()));
}

/// `input` and the result are (N, C, [D,] H, W), and `flow` is (N, rank, [D,] H, W).
Tensor forward(const Tensor& input, const Tensor& flow, const MaybeTensor& directions, bool contiguous) {
  const Checks checks("splat");
  check(checks, input, flow, directions);
  Tensor output = allocate(input.sym_sizes(), input.options(), keeps_channels_last(input, contiguous));
  if (needs_values(output)) along_flow(checks, output, flow, directions).run_grid(input, {output, Tensor()});
  return output;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& input, const Tensor& flow,
                                    const c10::List<bool>& output_mask, std::optional<bool> channels_last,
                                    const MaybeTensor& directions) {
  const Checks checks("splat_backward");
  check(checks, input, flow, directions);
  const auto [for_input, for_flow] =
      along_flow(checks, input, flow, directions).allocate_gradients(grad, flow, output_mask, channels_last);
  Sampling sampling = along_flow(checks, grad, flow, directions);
  if (needs_values(for_flow))
    input.numel() > 0 ? sampling.run_grid(input, {Tensor(), for_flow}) : void(for_flow.zero_());
  sampling.nan_coordinate = -INFINITY;  // as the forward pass drops that pixel
  if (needs_values(for_input)) sampling.run_grid(for_input);
  return {for_input, cast_gradient_to(flow, for_flow)};
}

/// A composite of other operators, so autograd derives its gradients. `weight`, (N, 1, [D,] H, W), is splatted as one
/// more channel.
Tensor weighted(const Tensor& input, const Tensor& flow, const Tensor& weight) {
  const Checks checks("splat");
  check(checks, input, flow, {});
  checks.shape("weight", weight, with_channels(input, 1));
  checks.real("weight", weight);
  checks.same_device("weight", weight, "input", input);
  const Tensor shares = weight.to(compute_type(input));
  const c10::SymDimVector parts{input.sym_size(1), 1};
  // Joining along the innermost axis keeps the format, and so the gradient keeps it too.
  const int64_t axis = is_channels_last(input) ? -1 : 1;
  const Tensor joined = at::cat({input.mul(shares).movedim(1, axis), shares.movedim(1, axis)}, axis).movedim(axis, 1);
  const std::vector<Tensor> sums = foveal::splat(joined, flow).split_with_sizes_symint(parts, 1);
  // Where nothing lands, an infinite divisor makes the mean and all its derivatives zero.
  const Tensor means = sums[0].div(sums[1].masked_fill(sums[1].eq(0), INFINITY)).to(input.scalar_type());
  // vmap has no contiguous() for another memory format.
  return means.movedim(1, axis).contiguous().movedim(axis, 1);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form = sampling_form("foveal::splat", "foveal::splat_backward", "flow");
  define<forward>(library,
                  {"splat(Tensor input, Tensor flow, Tensor? directions=None, bool contiguous=False) -> Tensor",
                   rules_of(form, {kOutput})});
  define<backward>(library, {"splat_backward(Tensor grad, Tensor input, Tensor flow, bool[] output_mask, "
                             "bool? channels_last=None, Tensor? directions=None) -> (Tensor, Tensor)",
                             rules_of(form, {"input", "flow"})});
  library.def("splat_weighted(Tensor input, Tensor flow, Tensor weight) -> Tensor", {at::Tag::pt2_compliant_tag});
  for (const auto key :
       {c10::DispatchKey::CompositeImplicitAutograd, c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    library.impl("splat_weighted", torch::dispatch(key, TORCH_FN(weighted)));
  }
}

}  // namespace ops::splat

at::Tensor splat(const at::Tensor& input, const at::Tensor& flow, const at::Tensor& weight) {
  return weight.defined() ? invoke_for_tensor("foveal::splat_weighted", input, flow, weight)
                          : invoke_for_tensor("foveal::splat", input, flow);
}

std::tuple<at::Tensor, at::Tensor> splat_backward(const at::Tensor& grad, const at::Tensor& input,
                                                  const at::Tensor& flow, std::array<bool, 2> output_mask) {
  return invoke_for_tensors<2>("foveal::splat_backward", grad, input, flow, output_mask);
}

}  // namespace foveal
