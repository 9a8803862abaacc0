// Prepares a region operator's table of boxes, with no wait for the device.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>

#include "engines/regions/arguments.h"
#include "engines/regions/join.h"
#include "geometry/roi.h"
#include "layer/accelerate/redirection.h"
#include "layer/autograd/autograd.h"
#include "layer/finite.h"
#include "layer/launch.h"
#include "layer/operator.h"
#include "layer/tensors.h"

namespace foveal::box_tables {

using at::Tensor;

/// Whether JoinJob can read it.
bool is_plain_table(const Tensor& boxes) {
  const bool is_dense =
      boxes.layout() == at::kStrided && !boxes.is_nested() && !boxes.is_neg() && !boxes._is_zerotensor();
  const bool is_floating = at::isFloatingType(boxes.scalar_type()) && boxes.element_size() > 1;
  return !at::isTensorSubclassLike(boxes) && (boxes.is_cpu() || boxes.is_cuda()) && is_dense && is_floating &&
         boxes.dim() == 2;
}

Tensor joined(at::TensorList lists, bool has_images, bool moves_lost_boxes) {
  int64_t rows = 0;
  for (const Tensor& list : lists) rows += list.size(0);
  const Tensor rois =
      allocate({rows, lists[0].size(1) + (has_images ? 0 : 1)}, lists[0].options().dtype(compute_type(lists[0])));
  View rest = view_of(rois);
  for (int64_t first = 0; first < std::ssize(lists); first += JoinJob::kMostLists) {
    JoinJob job{view_of(lists[0]).element, has_images ? -1 : first, moves_lost_boxes, rest};
    job.rois.size[0] = 0;
    for (int64_t i = 0; i < std::min<int64_t>(std::ssize(lists) - first, JoinJob::kMostLists); ++i) {
      const Tensor& list = lists[first + i];
      job.lists[i] = {list.const_data_ptr(), job.rois.size[0] += list.size(0), {list.stride(0), list.stride(1)}};
    }
    if (job.rois.elements() == 0) continue;
    launch(rois.device(), job);
    rest.data = rest.address(job.rois.elements());
  }
  return rois;
}

/// The fast path of join_boxes() in Python. It declines whatever needs a derivative, a transform or an error.
std::optional<Tensor> try_joining(at::TensorList lists, int64_t width) {
  for (const Tensor& list : lists) {
    const bool is_alike = list.defined() && list.dtype() == lists[0].dtype() && list.device() == lists[0].device();
    if (!is_alike || !is_plain_table(list) || list.size(1) != width || needs_gradient({list}) || has_tangent({list}))
      return std::nullopt;
  }
  if (lists.empty()) return std::nullopt;
  return joined(lists, /*has_images=*/false, /*moves_lost_boxes=*/false);
}

Tensor without_lost_boxes(const Tensor& boxes) {
  if (boxes.dim() != 2 || !boxes.is_floating_point()) return boxes;
  if (!is_wrapper(boxes) && is_checked_on_host(boxes) && is_surely_finite(boxes)) return boxes;
  if (is_plain_table(boxes)) return joined(boxes, /*has_images=*/true, /*moves_lost_boxes=*/true);
  const Tensor corners = boxes.detach().slice(1, 1);
  const Tensor is_lost = corners.isfinite().all(1, /*keepdim=*/true).logical_not();
  return at::cat({boxes.detach().slice(1, 0, 1), corners.masked_fill(is_lost, JoinJob::kOutsideMap)}, 1);
}

/// Gives `boxes`, (K, 5), torchvision's semantics. They get no gradient but keep their graph edge. A non-finite box
/// yields zeros in torchvision, when it does not crash, so it is moved far outside the feature map.
Tensor constant_boxes(const Tensor& boxes) {
  Tensor values = without_lost_boxes(boxes);
  if (!needs_gradient({boxes}) && !has_tangent({boxes})) return values;
  // A compiled graph has an edge to each of its inputs anyway, and torch.func has no edges to keep.
  return is_wrapper(boxes) ? values.detach() : without_derivative(values, boxes);
}

TORCH_LIBRARY_FRAGMENT(foveal, library) {
  library.def("_constant_boxes(Tensor(a) boxes) -> Tensor(a)", constant_boxes);
  define_unrecorded("foveal::_try_joining(Tensor[] boxes, int width) -> Tensor?", [](torch::jit::Stack& stack) {
    const int64_t width = torch::jit::pop(stack).toInt();
    stack.back() = try_joining(stack.back().toTensorVector(), width);
  });
  define_unrecorded("foveal::_batch_index_tolerance() -> float",
                    [](torch::jit::Stack& stack) { stack.emplace_back(geometry::BatchIndex::kTolerance); });
}

}  // namespace foveal::box_tables

void foveal::offer_for_torchvision(const std::string& name) {
  offer({.original = "torchvision::" + name,
         .replacement = "foveal::" + name,
         .fixed = {{"contiguous", true}},
         .constant = "rois",
         .make_constant = box_tables::constant_boxes});
}
