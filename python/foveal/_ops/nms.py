"""Non-maximum suppression."""

import itertools
from typing import Any

import torch
from torch import Tensor

from foveal import _definitions, _torchvision_definitions
from foveal._fake import register_dynamic_length
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import END, Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._overlaps import WIDTHS, corners
from foveal._samples import SAMPLES, Sample, random_boxes, random_rotated_boxes


@public()
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    """Visits the boxes by falling score, and keeps each unless it overlaps a kept one too much.

    Args:
        boxes: (K, k), in the format ``fmt``: by default (x1, y1, x2, y2).
        scores: (K,). NaN ranks first, and ties go to the lower index.
        iou_threshold: A box is dropped if its overlap with a kept box is above this.
        max_output: Stop once so many boxes are kept.
        fmt: As for :func:`box_iou`, which gives the overlap of the better box and the worse.
        mode: Likewise.
        greedy: If false, a box that has been suppressed still suppresses others, as in Fast NMS.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 20, 30, 30]])
        >>> foveal.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), iou_threshold=0.5)
        tensor([0, 2])
    """
    return torch.ops.foveal.nms(boxes, scores, iou_threshold, max_output, fmt, mode, greedy)


@public()
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int | None = None,
    fmt: str = "xyxy",
    mode: str = "iou",
    greedy: bool = True,
) -> Tensor:
    """As :func:`nms`, but a box only suppresses boxes of its own class.

    Args:
        boxes: (K, k), in the format ``fmt``: by default (x1, y1, x2, y2).
        scores: (K,).
        idxs: (K,), the class of each box. Any values will do.
        iou_threshold: A box is dropped if its overlap with a kept box is above this.
        max_output: Stop once so many boxes are kept, in all classes together.
        fmt: As for :func:`nms`.
        mode: Likewise.
        greedy: Likewise.

    Returns:
        The int64 indices of the kept boxes of all classes, best first.

    Example:
        >>> boxes, classes = torch.tensor([[0.0, 0, 10, 10]] * 3), torch.tensor([0, 0, 1])
        >>> foveal.batched_nms(boxes, torch.tensor([0.9, 0.8, 0.7]), classes, iou_threshold=0.5)
        tensor([0, 2])
    """
    if iou_threshold is None and boxes.numel() == 0:  # torchvision looks at nothing else when there are no boxes
        return boxes.new_empty(0, dtype=torch.int64)
    return torch.ops.foveal.batched_nms(boxes, scores, idxs, iou_threshold, max_output, fmt, mode, greedy)


def node_arguments(
    g: Graph, boxes: Value, threshold: float, fmt: str, mode: str = "iou", greedy: bool = True
) -> tuple[Value, Value]:
    """The boxes and the threshold with which NonMaxSuppression decides as foveal does."""
    if WIDTHS[fmt] != 4 or mode != "iou" or not greedy:
        raise g.refuse(
            "NonMaxSuppression takes upright boxes greedily by their IoU, but this has "
            f"fmt='{fmt}', mode='{mode}' and greedy={bool(greedy)}"
        )
    if not threshold >= 0:
        raise g.refuse(f"NonMaxSuppression needs an iou_threshold of at least 0, but this is {threshold}")
    # The node compares in float32, so it gets the largest one that is not above the threshold.
    limit = torch.tensor([min(threshold, 1)], dtype=torch.float32)
    if limit.item() > threshold:
        limit = torch.nextafter(limit, torch.zeros(1))
    # It would also turn an inverted box round. An empty one takes no part, as an inverted one should.
    m = Arithmetic(g, torch.float32)
    edges = corners(m.columns(g.Unsqueeze(boxes, [-2]), 4), fmt)
    is_proper = (edges[2] > edges[0]) & (edges[3] > edges[1])
    boxes = g.Concat(*[edge.value for edge in edges], axis=-1)
    return g.Where(is_proper.value, boxes, m.constant(0).value), g.tensor(limit)


@onnx_mapping("nms")
def _nms_to_onnx(g: Graph, boxes: Value, scores: Value, threshold: float, max_output: int | None, *rule: Any) -> Value:
    boxes, limit = node_arguments(g, boxes, threshold, *rule)
    scores, most = g.Unsqueeze(g.cast(scores, torch.float32), [0, 1]), [END if max_output is None else max_output]
    return g.Gather(g.NonMaxSuppression(g.Unsqueeze(boxes, [0]), scores, most, limit), 2, axis=1)


@onnx_mapping("batched_nms")
def _batched_to_onnx(
    g: Graph, boxes: Value, scores: Value, idxs: Value, threshold: float, max_output: int | None, *rule: Any
) -> Value:
    """Each class is one entry of a node's batch. Classes of like size share a node, so padding takes little memory."""
    count = g.size(scores, 0)
    total = g.Add(count, 1)

    def with_spare(values: Value, spare: float, dtype: torch.dtype, rank: int = 1) -> Value:
        """One more entry saves the nodes from empty inputs. The spare box ranks last, and is never kept."""
        return g.Pad(g.cast(values, dtype), [0] * rank + [1] + [0] * (rank - 1), g.constant(spare, dtype))

    _, order = g.TopK(with_spare(scores, -torch.inf, g.compute_type(scores)), total, outputs=2)
    boxes, limit = node_arguments(g, g.Gather(with_spare(boxes, 0, torch.float32, 2), order, axis=0), threshold, *rule)
    labels = with_spare(idxs, 0, torch.float32 if g.dtype(idxs).is_floating_point else torch.int64)
    _, _, classes, sizes = g.Unique(g.Gather(labels, order, axis=0), outputs=4)
    _, ranks_by_class = g.TopK(classes, total, largest=0, outputs=2)  # ties keep their order
    starts = g.CumSum(sizes, 0, exclusive=1)

    kept = []
    for fewer, most in itertools.pairwise([0, 8, 64, 512, 4096, 32768, 2**31 - 1]):
        members = g.Squeeze(g.NonZero(g.And(g.Greater(sizes, fewer), g.LessOrEqual(sizes, most))), [0])
        own_sizes, own_starts = (
            g.Unsqueeze(with_spare(g.Gather(values, members, axis=0), 0, torch.int64), [1])
            for values in (sizes, starts)
        )
        slots = g.Range(0, g.Max(g.ReduceMax(own_sizes, keepdims=0), 1), 1)
        ranks = g.Gather(ranks_by_class, g.Min(g.Add(own_starts, slots), count), axis=0)
        ranks = g.Where(g.Less(slots, own_sizes), ranks, count)
        priorities = g.Unsqueeze(g.cast(g.Sub(count, ranks), torch.float32), [1])
        chosen = g.NonMaxSuppression(
            g.Gather(boxes, ranks, axis=0),
            priorities,
            [END if max_output is None else max_output],
            limit,
            g.constant([0.5], torch.float32),
        )
        kept.append(g.GatherND(ranks, g.columns(chosen, [0, 2])))

    ranks = g.Concat(*kept, count, axis=0)
    best_first, _ = g.TopK(ranks, g.size(ranks, 0), largest=0, outputs=2)
    found = g.Sub(g.size(ranks, 0), 1)
    return g.Gather(
        order, g.Slice(best_first, [0], found if max_output is None else g.Min(found, [max_output])), axis=0
    )


def _sample_inputs(scale: int) -> list[Tensor]:
    count = 1000 + 500 * scale
    return [random_boxes(count, 100), torch.randperm(count).float(), torch.randint(3, (count,))]


def _rotated_inputs(scale: int) -> list[Tensor]:
    return [random_rotated_boxes(100 * scale, 100), torch.rand(100 * scale)]


register_dynamic_length("nms", "batched_nms")
SAMPLES.append(
    Sample(nms, lambda suppress, boxes, scores, _: suppress(boxes, scores, 0.5), _sample_inputs, _definitions.nms)
)
SAMPLES.append(
    Sample(
        batched_nms,
        lambda suppress, *inputs: suppress(*inputs, 0.5),
        _sample_inputs,
        _torchvision_definitions.batched_nms,
    )
)
SAMPLES.append(
    Sample(nms, lambda suppress, *x: suppress(*x, 0.1, fmt="cxcywhr"), _rotated_inputs, _definitions.nms, "rotated")
)
