"""NMS as standard nodes. Each function takes the arguments of its operator's schema."""

import torch

from foveal._onnx.graph import END, Graph, Value


def _select(
    g: Graph, boxes: Value, scores: Value, threshold: float, max_output: int | None, *score_threshold: Value
) -> Value:
    """The indices that NonMaxSuppression keeps, for scores of shape (classes, K)."""
    if not threshold >= 0:
        raise g.refuse(f"NonMaxSuppression needs an iou_threshold of at least 0, but this is {threshold}")
    # The node compares in float32, so it gets the largest one that is not above the threshold.
    limit = torch.tensor([min(threshold, 1)], dtype=torch.float32)
    if limit.item() > threshold:
        limit = torch.nextafter(limit, torch.zeros(1))
    # It would also turn an inverted box round. An empty one takes no part, as an inverted one should.
    boxes = g.cast(boxes, torch.float32)
    is_proper = g.And(*(g.Less(g.columns(boxes, [low]), g.columns(boxes, [low + 2])) for low in (0, 1)))
    boxes = g.Where(is_proper, boxes, g.constant(0, torch.float32))
    most = [END if max_output is None else max_output]
    chosen = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0]), most, g.tensor(limit), *score_threshold
    )
    return g.Gather(chosen, 2, axis=1)


def nms(g: Graph, boxes: Value, scores: Value, threshold: float, max_output: int | None) -> Value:
    return _select(g, boxes, g.Unsqueeze(g.cast(scores, torch.float32), [0]), threshold, max_output)


def batched_nms(g: Graph, boxes: Value, scores: Value, idxs: Value, threshold: float, max_output: int | None) -> Value:
    """On the node's class axis, a box scores its rank from the bottom in its own class and 0 in the others."""
    count = g.size(scores, 0)

    def with_spare(values: Value, spare: float, dtype: torch.dtype, rank: int = 1) -> Value:
        """One more box, which ranks 0 and is never kept, saves the nodes from empty inputs."""
        return g.Pad(g.cast(values, dtype), [0] * rank + [1] + [0] * (rank - 1), g.constant(spare, dtype))

    _, order = g.TopK(with_spare(scores, -torch.inf, g.compute_type(scores)), g.Add(count, 1), outputs=2)
    boxes = g.Gather(with_spare(boxes, 0, torch.float32, 2), order, axis=0)
    classes = g.Gather(
        with_spare(idxs, 0, torch.float32 if g.dtype(idxs).is_floating_point else torch.int64), order, axis=0
    )
    is_member = g.Equal(g.Unsqueeze(g.Unique(classes, outputs=4)[0], [1]), classes)
    ranks = g.Where(is_member, g.cast(g.Range(g.Squeeze(count), -1, -1), torch.float32), g.constant(0, torch.float32))
    places = _select(g, boxes, ranks, threshold, max_output, g.constant([0.5], torch.float32))

    kept = g.size(places, 0)
    best_first, _ = g.TopK(g.Concat(places, count, axis=0), g.Add(kept, 1), largest=0, outputs=2)
    return g.Gather(order, g.Slice(best_first, [0], kept if max_output is None else g.Min(kept, [max_output])), axis=0)
