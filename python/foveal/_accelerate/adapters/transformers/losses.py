"""The box loss and the Hungarian matchers of transformers' detectors."""

import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from foveal._accelerate.adapters._boxes import upright_overlap
from foveal._accelerate.adapters._guards import is_tracked, require_finite, values_of
from foveal._accelerate.patches import Function, require
from foveal._accelerate.report import TOO_SMALL

_DETR = "transformers.loss.loss_for_object_detection"
_LEAST_PAIRS = 20_000  # of a query and an object, below which the original with foveal's GIoU is as fast
_Named = dict[str, Any]
_Pairs = list[tuple[Tensor, Tensor]]


def _require_ordered(*lists: Tensor) -> None:
    """The original raises for these. It waits for a GPU to know, too."""
    require(all(values_of(boxes[..., 2:] >= boxes[..., :2]).all() for boxes in lists), "inverted boxes")


def _generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    require(boxes1.dim() == boxes2.dim() == 2 and boxes1.size(1) == boxes2.size(1) == 4, "unusual shapes")
    _require_ordered(boxes1, boxes2)
    return upright_overlap(boxes1, boxes2, "xyxy", "giou")


def _rows_as_scipy_picks(cost: Tensor, counts: list[int], solve: Callable[[Tensor], Any]) -> Tensor:
    """`cost` is (images, groups, queries, objects). Returns each object's query in each group, or -1.

    The best pairs are unique if they are still the best when each costs a little more. Where they are not, SciPy's own
    way of breaking ties decides.
    """
    numbers = torch.tensor(counts)[:, None].expand(cost.shape[:2])
    rows = torch.ops.foveal.linear_assignment(cost, numbers)
    margins = (rows >= 0) * (8 * torch.finfo(cost.dtype).eps * cost.abs().max().clamp(min=1))
    dearer = cost.scatter_add(2, rows.clamp(min=0)[:, :, None], margins[:, :, None])
    for image, group in (torch.ops.foveal.linear_assignment(dearer, numbers) != rows).any(2).nonzero().tolist():
        queries, objects = solve(cost[image, group, :, : counts[image]])
        rows[image, group].fill_(-1)[objects] = torch.from_numpy(queries)
    return rows


def _match(
    matcher: Any, module: str, outputs: _Named, targets: list[_Named], class_cost: Callable[[], Tensor], groups: int = 1
) -> _Pairs:
    """Each image's queries meet only its own objects, where the original has them meet those of all images.

    `class_cost()` is (images, objects, queries). All costs take the original's steps, so that they tie where its do.
    """
    solve, boxes = sys.modules[module].linear_sum_assignment, outputs["pred_boxes"]
    is_scipys = isinstance(solve, BuiltinFunctionType) and str(solve.__module__).startswith("scipy.optimize")
    require(is_scipys, "linear_sum_assignment has been replaced")
    counts, (images, queries) = [len(own["boxes"]) for own in targets], boxes.shape[:2]
    require(len(counts) == images and max(counts) > 0 and queries % groups == 0, "no objects, or unusual shapes")
    require(counts == [len(own["class_labels"]) for own in targets], "unusual shapes")
    # An image without objects often has torch.tensor([]) for its boxes and its labels.
    lists = [own["boxes"] if count else boxes.new_empty(0, 4) for own, count in zip(targets, counts, strict=True)]
    require(all(own.dtype == boxes.dtype for own in lists), "several types, or torch.func")
    objects = pad_sequence(lists, batch_first=True, padding_value=1)
    require(outputs["logits"].dtype == boxes.dtype and not is_tracked(boxes), "several types, or torch.func")
    require(not torch.is_autocast_enabled("cpu"), "autocast")
    corners = [sys.modules[module].center_to_corners_format(own) for own in (objects, boxes)]
    _require_ordered(*corners)
    overlaps = upright_overlap(corners[0], corners[1], "xyxy", "giou")
    cost = matcher.bbox_cost * torch.cdist(objects, boxes, p=1) + matcher.class_cost * class_cost()
    cost -= matcher.giou_cost * overlaps
    require_finite("costs", cost)
    per_group = queries // groups
    rows = _rows_as_scipy_picks(cost.unflatten(2, (groups, per_group)).movedim(1, 3), counts, solve)
    numbers, places = (
        torch.where(rows < 0, queries, rows + torch.arange(0, queries, per_group)[:, None]).flatten(1).sort()
    )
    lengths, columns = [groups * min(count, per_group) for count in counts], places % max(counts)
    pairs = zip(numbers, columns, lengths, strict=True)
    return [(own[:length].clone(), others[:length].clone()) for own, others, length in pairs]


def _labels_of(target: _Named) -> Tensor:
    labels = target["class_labels"]
    require(labels.dtype in (torch.int32, torch.int64) or not len(labels), "labels that are no indices")
    return labels.long()


def _of_each_class(scores: Tensor, targets: list[_Named]) -> Tensor:
    """From (images, queries, classes) to (images, objects, queries)."""
    labels = pad_sequence([_labels_of(own) for own in targets], batch_first=True)
    return scores[torch.arange(len(scores))[:, None], :, labels]


def _focal_cost(chances: Tensor, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
    if_absent = (1 - alpha) * chances**gamma * (1 - chances + 1e-8).log()
    return if_absent - alpha * (1 - chances) ** gamma * (chances + 1e-8).log()


def _softmax_cost(outputs: _Named, targets: list[_Named]) -> Callable[[], Tensor]:
    return lambda: -_of_each_class(outputs["logits"].softmax(-1), targets)


def _sigmoid_cost(outputs: _Named, targets: list[_Named], *options: float) -> Callable[[], Tensor]:
    return lambda: _focal_cost(_of_each_class(outputs["logits"].sigmoid(), targets), *options)


def _detr(self: Any, outputs: _Named, targets: list[_Named]) -> _Pairs:
    return _match(self, _DETR, outputs, targets, _softmax_cost(outputs, targets))


def _deformable_detr(self: Any, outputs: _Named, targets: list[_Named]) -> _Pairs:
    return _match(self, "transformers.loss.loss_deformable_detr", outputs, targets, _sigmoid_cost(outputs, targets))


def _rt_detr(self: Any, outputs: _Named, targets: list[_Named]) -> _Pairs:
    focal, plain = _sigmoid_cost(outputs, targets, self.alpha, self.gamma), _softmax_cost(outputs, targets)
    return _match(self, "transformers.loss.loss_rt_detr", outputs, targets, focal if self.use_focal_loss else plain)


def _lw_detr(self: Any, outputs: _Named, targets: list[_Named], group_detr: int) -> _Pairs:
    require(outputs["pred_boxes"].dtype == torch.float32, "boxes that the original rounds to float32")
    return _match(self, "transformers.loss.loss_lw_detr", outputs, targets, _sigmoid_cost(outputs, targets), group_detr)


def _grounding_dino(self: Any, outputs: _Named, targets: list[_Named]) -> _Pairs:
    """A class is a phrase, whose cost is the mean of its tokens'."""

    def class_cost() -> Tensor:
        tokens = [maps[_labels_of(own)] for maps, own in zip(outputs["label_maps"], targets, strict=False)]
        shares = pad_sequence([own / own.sum(-1, keepdim=True) for own in tokens], batch_first=True)
        return shares @ _focal_cost(outputs["logits"].sigmoid()).mT

    return _match(self, "transformers.loss.loss_grounding_dino", outputs, targets, class_cost)


class _Matcher(Function):
    def __init__(self, module: str, name: str, serve: Callable[..., _Pairs]) -> None:
        super().__init__(
            f"transformers.loss.loss_{module}", f"{name}HungarianMatcher.forward", "linear_assignment", serve
        )

    def refusal(self, arguments: tuple[Any, ...]) -> str:
        """Its tensors come in dicts."""
        _, outputs, targets, *_ = arguments
        if len(targets) * outputs["logits"].size(1) * sum(len(own["boxes"]) for own in targets) < _LEAST_PAIRS:
            return TOO_SMALL
        return super().refusal((outputs["logits"], outputs["pred_boxes"], [own["boxes"] for own in targets]))


PATCHES = [
    Function(_DETR, "generalized_box_iou", "box_iou", _generalized_box_iou),
    _Matcher("for_object_detection", "", _detr),
    _Matcher("deformable_detr", "DeformableDetr", _deformable_detr),
    _Matcher("rt_detr", "RTDetr", _rt_detr),
    _Matcher("lw_detr", "LwDetr", _lw_detr),
    _Matcher("grounding_dino", "GroundingDino", _grounding_dino),
]
