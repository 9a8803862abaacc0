#include <foveal/box_iou.h>

#include <ATen/ops/stack.h>

#include "core/routes.h"
#include "layer/autograd/form.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"
#include "layer/torch_versions.h"
#include "ops/box_iou/higher_orders.h"
#include "ops/box_iou/job.h"

namespace foveal {
namespace ops::box_iou {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using OptionalNumbers = std::optional<at::ArrayRef<double>>;

/// A call's validated arguments. The broadcast batch dimensions are flattened into one for the kernels.
struct Pairing {
  Pairing(const Checks& checks, const Tensor& boxes1, const Tensor& boxes2, std::string_view fmt, std::string_view mode,
          bool paired, const OptionalTensor& directions1, const OptionalTensor& directions2, OptionalNumbers epsilons)
      : format(checks, fmt, mode),
        is_paired(paired),
        boxes{boxes1, boxes2},
        directions{directions1.value_or(Tensor()), directions2.value_or(Tensor())} {
    if (epsilons) format.set_epsilons(checks, *epsilons);
    const int64_t own_axes = paired ? 1 : 2;
    for (int side = 0; side < 2; ++side) {
      const char* name = side == 0 ? "boxes1" : "boxes2";
      checks.that(boxes[side].defined(), name, " must be a tensor, but is undefined");
      checks.that(boxes[side].dim() >= own_axes, name, " must have the shape (..., N, k), but has ",
                  boxes[side].sym_sizes());
      format.check(checks, name, boxes[side]);
      checks.directions(directions[side], name, boxes[side]);
    }
    checks.same_device("boxes2", boxes2, "boxes1", boxes1);
    checks.that(order(0).sym_eq(order(1)), "other_directions must hold as many as directions (", order(0),
                "), but holds ", order(1));

    for (int64_t axis = -std::max(boxes1.dim(), boxes2.dim()); axis < -own_axes; ++axis) {
      const auto size_in = [&](const Tensor& list) {
        return -axis <= list.dim() ? list.sym_size(axis) : c10::SymInt(1);
      };
      const c10::SymInt first = size_in(boxes1), second = size_in(boxes2);
      const bool repeats_first = is_known_to_hold(first.sym_eq(1));
      if (!repeats_first && !is_known_to_hold(second.sym_eq(1))) {
        checks.that(first.sym_eq(second), "the ", paired ? "" : "leading ",
                    "axes of boxes1 and boxes2 must broadcast, but their shapes are ", boxes1.sym_sizes(), " and ",
                    boxes2.sym_sizes());
      }
      sizes.push_back(repeats_first ? second : first);
    }
    if (!paired) sizes.append({boxes1.sym_size(-2), boxes2.sym_size(-2)});
    type = boxes1.scalar_type() == at::kDouble ? at::kDouble : compute_type(boxes2);
  }

  c10::SymInt order(int side) const { return directions[side].defined() ? directions[side].sym_size(0) : 0; }
  bool has_directions() const { return order(0) > 0; }

  /// The shape of one list once it is broadcast.
  at::DimVector full_sizes(int side) const {
    at::DimVector full(C10_AS_INTARRAYREF_SLOW(sizes));
    if (!is_paired) full.erase(full.end() - 1 - side);
    full.push_back(boxes[side].size(-1));
    return full;
  }

  /// (B, N, k)
  Tensor flat(const Tensor& list, int side) const {
    if (list.dim() == 2 && sizes.size() == 2 && !is_paired) return list.unsqueeze(0);
    at::DimVector full = full_sizes(side);
    full.back() = list.size(-1);
    return is_paired ? list.expand(full).reshape({1, -1, full.back()})
                     : list.expand(full).reshape({-1, full.end()[-2], full.back()});
  }

  /// (B, N, M), or (B, N, 1).
  Tensor flat_overlaps(const Tensor& overlaps) const {
    return is_paired ? overlaps.reshape({1, -1, 1}) : overlaps.reshape({-1, overlaps.size(-2), overlaps.size(-1)});
  }

  Tensor flat_and_wide(const Tensor& list, int side) const {
    return flat(converted(list, format.working_type(type)), side);
  }

  PairsWithTangents moving() const {
    PairsWithTangents pairs{format, is_paired, {}, {}};
    for (int side = 0; side < 2; ++side) {
      pairs.boxes[side] = flat_and_wide(boxes[side], side);
      pairs.directions[side] =
          at::stack(c10::fmap(directions[side].unbind(0), [&](const Tensor& own) { return flat_and_wide(own, side); }));
    }
    return pairs;
  }

  /// Launches the kernel. In a backward pass, it returns the `wanted` gradients as (B, N, k) and (B, M, k).
  std::array<Tensor, 2> run(const Tensor& overlaps, std::array<bool, 2> wanted = {}) const {
    std::array<Tensor, 2> basic, gradients;
    const Tensor table = flat_overlaps(overlaps);
    BoxIouJob job{wanted[0] || wanted[1], format.measure(), is_paired, {}, view_of(table)};
    for (int side = 0; side < 2; ++side) {
      basic[side] = flat(format.to_basic(boxes[side], type), side);
      if (wanted[side]) gradients[side] = allocate(basic[side].sym_sizes(), basic[side].options());
      job.boxes[side] = view_of(basic[side]);
      job.gradients[side] = view_of(gradients[side]);
    }
    launch(overlaps.device(), job);
    if (!job.is_backward && !table.is_alias_of(overlaps)) overlaps.copy_(table.view(overlaps.sizes()));
    for (int side = 0; side < 2; ++side) {
      if (!wanted[side] || format.is_basic()) continue;
      gradients[side] = gradient_in_format(format, columns_of(gradients[side]), flat_and_wide(boxes[side], side));
    }
    return gradients;
  }

  /// Whether to process the call in chunks, because converting or broadcasting its boxes would take too much memory.
  bool is_too_large() const {
    int64_t count = 0;
    bool copies = !format.is_basic();
    for (int side = 0; side < 2; ++side) {
      const Tensor& list = boxes[side];
      const at::DimVector full = full_sizes(side);
      count += c10::multiply_integers(full) * full.back();  // a conversion's Jacobian is k x k
      copies |= list.scalar_type() != format.working_type(type) || list.sizes() != at::IntArrayRef(full) ||
                (list.dim() > 2 && !list.is_contiguous());
    }
    const int64_t most =
        takes_route(Route::kSmallParts, /*is_preferred=*/false) ? 1 << 12 : (boxes[0].is_cpu() ? 1 << 18 : 1 << 26);
    return copies && count > most;
  }

  /// Narrows a tensor shaped like one box list to match a range of the output's `axis`, which is negative.
  Tensor narrowed(const Tensor& list, int side, int64_t axis, int64_t start, int64_t length) const {
    const int64_t own = is_paired ? axis - 1 : std::min<int64_t>(axis, -2);
    const bool has_axis = (is_paired || axis < -2 || axis == side - 2) && -own <= boxes[side].dim();
    return list.defined() && has_axis && list.size(own) > 1 ? list.narrow(own, start, length) : list;
  }

  using PartVisitor = c10::function_ref<void(const Pairing&, const Tensor& overlaps, const std::array<Tensor, 2>&)>;

  /// Halves the longest axis until the chunks are small, and visits each with its views of the IoUs and the gradients.
  void for_each_part(const Tensor& overlaps, const std::array<Tensor, 2>& gradients, PartVisitor visit) const {
    if (!is_too_large()) return visit(*this, overlaps, gradients);
    const at::IntArrayRef extents = overlaps.sizes();
    const int64_t axis = std::ranges::max_element(extents) - extents.end(), extent = overlaps.size(axis);
    for (const auto& [start, length] : {std::pair{int64_t{0}, extent / 2}, {extent / 2, extent - extent / 2}}) {
      Pairing half = *this;
      std::array<Tensor, 2> own;
      half.sizes.end()[axis] = length;
      for (int side = 0; side < 2; ++side) {
        half.boxes[side] = narrowed(boxes[side], side, axis, start, length);
        half.directions[side] = narrowed(directions[side], side, axis, start, length);
        own[side] = narrowed(gradients[side], side, axis, start, length);
      }
      half.for_each_part(overlaps.narrow(axis, start, length), own, visit);
    }
  }

  /// The gradients of both lists, in the working type. One that is not wanted is undefined.
  std::array<Tensor, 2> gradients(const Tensor& grad, std::array<bool, 2> wanted) const {
    std::array<Tensor, 2> results =
        has_directions() ? moving().gradients(flat_overlaps(grad)) : run(converted(grad, compute_type(grad)), wanted);
    for (int side = 0; side < 2; ++side)
      results[side] = wanted[side] ? results[side].view(full_sizes(side)).sum_to_size(boxes[side].sizes()) : Tensor();
    return results;
  }

  BoxFormat format;
  bool is_paired;
  std::array<Tensor, 2> boxes, directions;
  c10::SymDimVector sizes;
  at::ScalarType type;
};

Tensor forward(const Tensor& boxes1, const Tensor& boxes2, std::string_view fmt, std::string_view mode, bool paired,
               const OptionalTensor& directions, const OptionalTensor& other_directions, OptionalNumbers epsilons) {
  const Pairing pairing(Checks("box_iou"), boxes1, boxes2, fmt, mode, paired, directions, other_directions, epsilons);
  Tensor overlaps = allocate(pairing.sizes, boxes1.options().dtype(pairing.type));
  if (!needs_values(overlaps)) return overlaps;
  pairing.for_each_part(overlaps, {}, [](const Pairing& part, const Tensor& own, const auto& /*gradients*/) {
    part.has_directions() ? void(own.copy_(part.moving().overlaps().view(own.sizes()))) : void(part.run(own));
  });
  return overlaps;
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& boxes1, const Tensor& boxes2,
                                    std::string_view fmt, std::string_view mode, bool paired,
                                    const c10::List<bool>& output_mask, const OptionalTensor& directions,
                                    const OptionalTensor& other_directions, OptionalNumbers epsilons) {
  const Checks checks("box_iou_backward");
  const Pairing pairing(checks, boxes1, boxes2, fmt, mode, paired, directions, other_directions, epsilons);
  checks.shape("grad", grad, pairing.sizes);
  checks.floating("grad", grad);
  checks.same_device("grad", grad, "boxes1", boxes1);
  checks.output_mask(output_mask, 2);
  const std::array<bool, 2> wanted{output_mask[0], output_mask[1]};
  const bool has_work = needs_values(grad) && (wanted[0] || wanted[1]);
  std::array<Tensor, 2> gradients;
  if (has_work && !pairing.is_too_large()) {
    gradients = pairing.gradients(grad, wanted);
  } else {
    for (int side = 0; side < 2; ++side) {
      if (wanted[side]) gradients[side] = allocate(pairing.boxes[side].sym_sizes(), grad.options().dtype(pairing.type));
      if (needs_values(gradients[side])) gradients[side].zero_();
    }
    const auto add = [&](const Pairing& part, const Tensor& own, const std::array<Tensor, 2>& sums) {
      const std::array<Tensor, 2> terms = part.gradients(own, wanted);
      for (int side = 0; side < 2; ++side) {
        if (wanted[side]) sums[side].add_(terms[side]);
      }
    };
    if (has_work) pairing.for_each_part(grad, gradients, add);
  }
  for (int side = 0; side < 2; ++side) {
    const Tensor& boxes = pairing.boxes[side];
    if (wanted[side])
      gradients[side] = gradients[side].to(boxes.is_floating_point() ? boxes.scalar_type() : pairing.type).contiguous();
  }
  return {gradients[0], gradients[1]};
}

Values partials(Call&& call, const Wanted& wanted) {
  return fused_partials("foveal::box_iou", "foveal::box_iou_backward", {"boxes1", "boxes2"}, std::move(call), wanted);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  const Form form{.factors = {kOutput}, .coordinates = "boxes1", .partials = partials, .other_coordinates = "boxes2"};
  define<forward>(library, {"box_iou(Tensor boxes1, Tensor boxes2, str fmt='xyxy', str mode='iou', bool paired=False, "
                            "Tensor? directions=None, Tensor? other_directions=None, float[]? epsilons=None) -> Tensor",
                            rules_of(form, {kOutput})});
  define<backward>(library,
                   {"box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str fmt, str mode, bool paired, "
                    "bool[] output_mask, Tensor? directions=None, Tensor? other_directions=None, float[]? "
                    "epsilons=None) -> (Tensor, Tensor)",
                    rules_of(form, {"boxes1", "boxes2"})});
}

}  // namespace ops::box_iou

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt, std::string_view mode,
                   bool paired, double eps) {
  return invoke_for_tensor("foveal::box_iou", boxes1, boxes2, fmt, mode, paired, /*directions=*/std::nullopt,
                           /*other_directions=*/std::nullopt, std::vector{eps, 0.0});
}

std::tuple<at::Tensor, at::Tensor> box_iou_backward(const at::Tensor& grad, const at::Tensor& boxes1,
                                                    const at::Tensor& boxes2, std::string_view fmt,
                                                    std::string_view mode, bool paired, std::array<bool, 2> output_mask,
                                                    double eps) {
  return invoke_for_tensors<2>("foveal::box_iou_backward", grad, boxes1, boxes2, fmt, mode, paired, output_mask,
                               /*directions=*/std::nullopt, /*other_directions=*/std::nullopt, std::vector{eps, 0.0});
}

}  // namespace foveal
