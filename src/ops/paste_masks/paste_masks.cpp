#include <foveal/paste_masks.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/stack.h>

#include "layer/autograd/form.h"
#include "layer/checks.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "ops/paste_masks/job.h"

namespace foveal {
namespace ops::paste_masks {

using at::Tensor;

/// A call's validated arguments. `masks` is (K, h, w), `boxes` is (K, 4), and `directions` is (order, K, 4).
struct Pasting {
  Pasting(const Checks& checks, const Tensor& masks, const Tensor& boxes, const std::optional<Tensor>& directions)
      : masks(masks), boxes(boxes), directions(directions) {
    checks.rank("masks", masks, 3, "(K, h, w)");
    if (masks.scalar_type() != at::kBool) checks.real("masks", masks);
    checks.map_extents("masks", masks.sym_sizes().slice(1));
    checks.shape("boxes", boxes, {masks.sym_size(0), 4});
    checks.real("boxes", boxes);
    checks.same_device("boxes", boxes, "masks", masks);
    checks.directions(directions, "boxes", boxes);
    checks.few_directions(directions);
  }

  at::ScalarType result_type() const { return masks.is_floating_point() ? masks.scalar_type() : at::kFloat; }

  /// The masks' gradient in the compute type, given `grad`, (K, H, W). It is differentiated along `moves`,
  /// (order, K, 4), if that is defined.
  Tensor scatter(const Tensor& grad, const Tensor& moves) const {
    Tensor sums = allocate(masks.sym_sizes(), masks.options().dtype(compute_type(masks)));
    const Tensor corners = packed(boxes, compute_type(masks));
    if (needs_values(sums))
      launch(masks.device(), PasteJob{true, view_of(sums), view_of(corners), view_of(moves), view_of(grad)});
    return sums;
  }

  /// The boxes' gradient. For each coordinate, it is the dot product of the masks with the derivative of their
  /// gradient.
  Tensor contract(const Tensor& grad, const Tensor& moves) const {
    const at::TensorOptions options = masks.options().dtype(compute_type(masks));
    std::vector<Tensor> corners;
    for (const Tensor& unit : at::eye(4, options).unbind(0)) {
      const Tensor last = unit.expand({1, boxes.size(0), 4});
      const Tensor derivatives = scatter(grad, moves.defined() ? at::cat({moves, last}) : last.contiguous());
      corners.push_back(
          derivatives.mul(masks).masked_fill_(derivatives.eq(0), 0).sum(2).sum(1));  // an unread cell may be NaN
    }
    const Tensor wide = converted(boxes, compute_type(masks));
    return at::stack(corners, 1).add(wide.sub(wide).sum(1, /*keepdim=*/true));
  }

  const Tensor &masks, &boxes;
  const std::optional<Tensor>& directions;
};

Tensor forward(const Tensor& masks, const Tensor& boxes, c10::SymInt height, c10::SymInt width,
               std::optional<double> threshold, const std::optional<Tensor>& directions) {
  const Checks checks("paste_masks");
  const Pasting pasting(checks, masks, boxes, directions);
  checks.map_extents("size", {height, width});
  checks.that(!threshold || (*threshold > 0 && *threshold <= 1), "threshold must be in (0, 1], but is ",
              threshold.value_or(0));
  const c10::SymDimVector sizes{masks.sym_size(0), height, width};
  const at::TensorOptions options = masks.options().dtype(threshold ? at::kBool : pasting.result_type());
  const Tensor zeros = allocate_lazy_zeros(sizes, options);
  Tensor result = zeros.defined() ? zeros : allocate(sizes, options);
  if (!needs_values(result)) return result;
  const at::ScalarType type = compute_type(masks);
  const Tensor cells = readable(masks, type), corners = packed(boxes, type), moves = packed(directions, type);
  PasteJob job{false, view_of(cells), view_of(corners), view_of(moves), threshold ? View{} : view_of(result)};
  job.is_cleared = zeros.defined();
  if (threshold) {
    job.pictures = {nullptr, job.boxes.element, 3, {result.size(0), result.size(1), result.size(2)}};
    job.flags = result.data_ptr<bool>();
    job.threshold = *threshold;
  }
  launch(masks.device(), job);
  return result;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& masks, const Tensor& boxes,
                                    const c10::List<bool>& output_mask, const std::optional<Tensor>& directions) {
  const Checks checks("paste_masks_backward");
  const Pasting pasting(checks, masks, boxes, directions);
  checks.rank("grad", grad, 3, "(K, H, W)");
  checks.shape("grad", grad, {masks.sym_size(0), grad.sym_size(1), grad.sym_size(2)});
  checks.map_extents("grad", grad.sym_sizes().slice(1));
  checks.that(grad.scalar_type() == pasting.result_type(), "grad must be ", pasting.result_type(), ", but is ",
              grad.scalar_type());
  checks.same_device("grad", grad, "masks", masks);
  checks.output_mask(output_mask, 2);
  const Tensor moves = needs_values(grad) ? packed(directions, compute_type(masks)) : Tensor();
  Tensor for_masks, for_boxes;
  if (output_mask[0]) for_masks = pasting.scatter(grad, moves);
  if (output_mask[1])
    for_boxes = needs_values(grad) ? pasting.contract(grad, moves)
                                   : allocate(boxes.sym_sizes(), masks.options().dtype(compute_type(masks)));
  return {cast_gradient_to(masks, for_masks), cast_gradient_to(boxes, for_boxes)};
}

Values partials(Call&& call, const Wanted& wanted) {
  call.set("height", call.layout(kOutput).sizes[1]);
  call.set("width", call.layout(kOutput).sizes[2]);
  return fused_partials("foveal::paste_masks", "foveal::paste_masks_backward", {"masks", "boxes"}, std::move(call),
                        wanted);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput, "masks"}, .coordinates = "boxes", .partials = partials};
  define<forward>(library,
                  {"paste_masks(Tensor masks, Tensor boxes, SymInt height, SymInt width, float? threshold=None, "
                   "Tensor? directions=None) -> Tensor",
                   rules_of(form, {kOutput})});
  define<backward>(library, {"paste_masks_backward(Tensor grad, Tensor masks, Tensor boxes, bool[] output_mask, "
                             "Tensor? directions=None) -> (Tensor, Tensor)",
                             rules_of(form, {"masks", "boxes"})});
}

}  // namespace ops::paste_masks

at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, int64_t height, int64_t width,
                       std::optional<double> threshold) {
  return invoke_for_tensor("foveal::paste_masks", masks, boxes, height, width, threshold);
}

std::tuple<at::Tensor, at::Tensor> paste_masks_backward(const at::Tensor& grad, const at::Tensor& masks,
                                                        const at::Tensor& boxes, std::array<bool, 2> output_mask) {
  return invoke_for_tensors<2>("foveal::paste_masks_backward", grad, masks, boxes, output_mask);
}

}  // namespace foveal
