"""ONNX export of nms and batched_nms."""

import itertools
from typing import Any

import torch

from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import END, Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._overlaps import WIDTHS, corners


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
def _nms_to_onnx(
    g: Graph, boxes: Value, scores: Value, threshold: float, max_output: int | None, *options: Any
) -> Value:
    boxes, limit = nms_node_inputs(g, boxes, threshold, *options)
    scores, most = g.Unsqueeze(g.cast(scores, torch.float32), [0, 1]), [END if max_output is None else max_output]
    return g.Gather(g.NonMaxSuppression(g.Unsqueeze(boxes, [0]), scores, most, limit), 2, axis=1)


@onnx_mapping("batched_nms")
def _batched_nms_to_onnx(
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
