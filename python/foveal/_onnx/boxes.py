"""The ONNX mappings of overlaps, suppression and masks."""

import itertools
from typing import Any

import torch

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import END, Graph, Value
from foveal._onnx.mappings import onnx_mapping, refuse_export
from foveal._plain.overlaps import WIDTHS, corners, overlap


@onnx_mapping("box_iou")
def _box_iou(
    g: Graph, boxes1: Value, boxes2: Value, fmt: str, mode: str, paired: bool, epsilons: list[float] | None
) -> Value:
    eps, for_heights = epsilons or (0, 0)
    if for_heights:
        raise g.unsupported("it has no form with an epsilon for heights")
    m = Arithmetic(g, torch.promote_types(g.compute_type(boxes1), g.compute_type(boxes2)))
    if not paired:
        boxes1, boxes2 = g.Unsqueeze(boxes1, [-2]), g.Unsqueeze(boxes2, [-3])
    return overlap(m, m.columns(boxes1, WIDTHS[fmt]), m.columns(boxes2, WIDTHS[fmt]), fmt, mode, eps).value


def nms_node_inputs(
    g: Graph, boxes: Value, threshold: float, fmt: str, mode: str = "iou", greedy: bool = True
) -> tuple[Value, Value]:
    """Returns the boxes and the threshold that make NonMaxSuppression match foveal's results."""
    if WIDTHS[fmt] != 4 or mode != "iou" or not greedy:
        raise g.unsupported(
            "NonMaxSuppression takes upright boxes greedily by their IoU, but this has "
            f"fmt='{fmt}', mode='{mode}' and greedy={bool(greedy)}"
        )
    if not threshold >= 0:
        raise g.unsupported(f"NonMaxSuppression needs an iou_threshold of at least 0, but this is {threshold}")
    # The node compares in float32, so round the threshold down.
    limit = torch.tensor([min(threshold, 1)], dtype=torch.float32)
    if limit.item() > threshold:
        limit = torch.nextafter(limit, torch.zeros(1))
    # The node would flip an inverted box. Make it empty instead, so that it overlaps nothing.
    m = Arithmetic(g, torch.float32)
    edges = corners(m.columns(g.Unsqueeze(boxes, [-2]), 4), fmt)
    is_valid = (edges[2] > edges[0]) & (edges[3] > edges[1])
    boxes = g.Concat(*[edge.value for edge in edges], axis=-1)
    return g.Where(is_valid.value, boxes, m.constant(0).value), g.tensor(limit)


@onnx_mapping("nms")
def _nms(g: Graph, boxes: Value, scores: Value, threshold: float, max_output: int | None, *options: Any) -> Value:
    boxes, limit = nms_node_inputs(g, boxes, threshold, *options)
    scores, most = g.Unsqueeze(g.cast(scores, torch.float32), [0, 1]), [END if max_output is None else max_output]
    return g.Gather(g.NonMaxSuppression(g.Unsqueeze(boxes, [0]), scores, most, limit), 2, axis=1)


@onnx_mapping("batched_nms")
def _batched_nms(
    g: Graph, boxes: Value, scores: Value, idxs: Value, threshold: float, max_output: int | None, *options: Any
) -> Value:
    """Puts the classes on NonMaxSuppression's batch axis, in buckets of similar size to limit the padding."""
    count = g.size(scores, 0)
    total = g.Add(count, 1)

    def with_sentinel(values: Value, sentinel: float, dtype: torch.dtype, rank: int = 1) -> Value:
        """Appends one entry, so that no node gets an empty input. The sentinel box ranks last and is never kept."""
        return g.Pad(g.cast(values, dtype), [0] * rank + [1] + [0] * (rank - 1), g.constant(sentinel, dtype))

    _, order = g.TopK(with_sentinel(scores, -torch.inf, g.compute_type(scores)), total, outputs=2)
    boxes, limit = nms_node_inputs(
        g, g.Gather(with_sentinel(boxes, 0, torch.float32, 2), order, axis=0), threshold, *options
    )
    labels = with_sentinel(idxs, 0, torch.float32 if g.dtype(idxs).is_floating_point else torch.int64)
    _, _, classes, sizes = g.Unique(g.Gather(labels, order, axis=0), outputs=4)
    _, ranks_by_class = g.TopK(classes, total, largest=0, outputs=2)  # ties keep their order
    starts = g.CumSum(sizes, 0, exclusive=1)

    kept = []
    for fewer, most in itertools.pairwise([0, 8, 64, 512, 4096, 32768, 2**31 - 1]):
        members = g.Squeeze(g.NonZero(g.And(g.Greater(sizes, fewer), g.LessOrEqual(sizes, most))), [0])
        bucket_sizes, bucket_starts = (
            g.Unsqueeze(with_sentinel(g.Gather(values, members, axis=0), 0, torch.int64), [1])
            for values in (sizes, starts)
        )
        slots = g.Range(0, g.Max(g.ReduceMax(bucket_sizes, keepdims=0), 1), 1)
        ranks = g.Gather(ranks_by_class, g.Min(g.Add(bucket_starts, slots), count), axis=0)
        ranks = g.Where(g.Less(slots, bucket_sizes), ranks, count)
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


@onnx_mapping("multiclass_nms")
def _multiclass_nms(
    g: Graph, boxes: Value, scores: Value, score_threshold: float, threshold: float, max_output: int, fmt: str
) -> Value:
    """Scatters the kept scores into a table of -inf, and takes its top k as the detections."""
    boxes, limit = nms_node_inputs(g, boxes, threshold, fmt)
    scores, minus_inf = g.cast(scores, torch.float32), g.constant(-torch.inf, torch.float32)
    by_class = g.Transpose(scores, perm=[0, 2, 1])
    chosen = g.columns(
        g.NonMaxSuppression(boxes, by_class, [max_output], limit, g.constant([score_threshold], torch.float32)),
        [0, 2, 1],
    )
    table = g.ScatterND(g.Expand(minus_inf, g.Shape(scores)), chosen, g.GatherND(scores, chosen))
    best, indices = g.TopK(
        g.Pad(g.Flatten(table, axis=1), [0, 0, 0, max_output], minus_inf), [max_output], axis=1, outputs=2
    )
    is_found, classes = g.Greater(best, minus_inf), g.Max(g.size(scores, 2), 1)
    found = g.Where(is_found, g.Div(indices, classes), -1), g.Where(is_found, g.Mod(indices, classes), -1)
    return *found, g.ReduceSum(g.indices(is_found), [1], keepdims=0)


@onnx_mapping("paste_masks", dynamic=("height", "width"))
def _paste_masks(g: Graph, masks: Value, boxes: Value, height: Value, width: Value, threshold: float | None) -> Value:
    """Separable bilinear interpolation: a MatMul for each axis, with (K, image size, mask size) weights."""
    m = Arithmetic(g, g.compute_type(masks))
    edges, weights = m.columns(g.Unsqueeze(boxes, [1, 2]), 4), []
    for axis, pixels in enumerate((width, height)):
        cells, side = g.Squeeze(g.size(masks, 2 - axis)), edges[2 + axis] - edges[axis]
        from_low = m.term(g.Unsqueeze(g.range(pixels), [1])) + 0.5 - edges[axis]
        distance = from_low / (side / m.term(cells)) - 0.5 - m.term(g.Range(0, cells, 1))
        weights.append(m.where(side > 0, m.relu(1 - m.abs(distance)), 0).value)
    pasted = g.MatMul(g.MatMul(weights[1], m.term(masks).value), g.Transpose(weights[0], perm=[0, 2, 1]))
    if threshold is not None:
        return g.GreaterOrEqual(pasted, m.constant(threshold).value)
    return g.cast(pasted, g.dtype(masks)) if g.dtype(masks).is_floating_point else pasted


refuse_export("soft_nms", "no standard node lowers scores as it suppresses")
refuse_export("linear_assignment", "no standard node solves an assignment")
refuse_export("connected_components", "no standard node labels regions")
