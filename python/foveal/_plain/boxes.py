"""Overlaps, suppression, matching and masks."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from foveal._plain.overlaps import overlap
from foveal._plain.samples import Sample, random_boxes, random_rotated_boxes


def box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", mode: str = "iou", paired: bool = False, eps: float = 0.0
) -> Tensor:
    a, b = (boxes1, boxes2) if paired else (boxes1.unsqueeze(-2), boxes2.unsqueeze(-3))
    return overlap(torch, list(a.unbind(-1)), list(b.unbind(-1)), fmt, mode, eps)


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, fmt: str = "xyxy", mode: str = "iou", greedy: bool = True
) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    if not greedy:
        return order[(box_iou(boxes[order], boxes[order], fmt, mode) > iou_threshold).triu(1).sum(0) == 0]
    kept = [order[:0]]
    while len(order) > 0:
        kept.append(order[:1])
        is_suppressed = box_iou(boxes[order[0]], boxes[order[1:]], fmt, mode, paired=True) > iou_threshold
        order = order[1:][~is_suppressed]
    return torch.cat(kept)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    is_kept = torch.zeros_like(idxs, dtype=torch.bool)
    for label in idxs.unique():
        own = (idxs == label).nonzero()[:, 0]
        is_kept[own[nms(boxes[own], scores[own], iou_threshold)]] = True
    return is_kept.nonzero()[scores[is_kept].argsort(descending=True, stable=True), 0]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    fmt: str = "xyxy",
) -> tuple[Tensor, Tensor]:
    live = torch.arange(0 if (scores < min_score).all() else len(boxes), device=boxes.device)
    taken, taken_scores = [live[:0]], [scores[:0]]
    while len(live) > 0:
        best = scores.argmax(0, keepdim=True)
        taken.append(live[best])
        taken_scores.append(scores[best])
        iou = box_iou(boxes[taken[-1]], boxes[live], fmt, paired=True).nan_to_num(0)
        scores = scores * (1 - iou * (iou >= iou_threshold) if method == "linear" else torch.exp(-iou * iou / sigma))
        is_live = (live != taken[-1]) & (scores >= min_score)
        live, scores = live[is_live], scores[is_live]
    return torch.cat(taken), torch.cat(taken_scores)


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    iou_threshold: float,
    max_output: int,
    suppress: Callable[[Tensor, Tensor, float], Tensor] = nms,
) -> tuple[Tensor, Tensor, Tensor]:
    indices, classes = torch.full((2, len(boxes), max_output), -1, device=boxes.device)
    for image, table in enumerate(scores):
        is_kept = torch.zeros_like(table, dtype=torch.bool)
        for label in (table > score_threshold).any(0).nonzero()[:, 0].tolist():
            own = (table[:, label] > score_threshold).nonzero()[:, 0]
            is_kept[own[suppress(boxes[image, own], table[own, label], iou_threshold)], label] = True
        best = is_kept.nonzero()[table[is_kept].argsort(descending=True, stable=True)[:max_output]]
        indices[image, : len(best)], classes[image, : len(best)] = best.T
    return indices, classes, (indices >= 0).sum(1)


def paste_masks(masks: Tensor, boxes: Tensor, size: Sequence[int], threshold: float | None = None) -> Tensor:
    """Each mask is sampled near its box only."""
    result = masks.new_zeros(len(masks), *size, dtype=masks.dtype if threshold is None else torch.bool)
    for k, (left, top, right, bottom) in enumerate(boxes.tolist()):
        spans = []
        for low, high, cells, extent in ((left, right, masks.size(2), size[1]), (top, bottom, masks.size(1), size[0])):
            margin = (high - low) / cells
            spans.append(slice(max(math.floor(low - margin), 0), min(math.ceil(high + margin), extent)))
        if right <= left or bottom <= top or any(span.stop <= span.start for span in spans):
            continue
        centres = torch.meshgrid([torch.arange(s.start, s.stop).to(boxes) + 0.5 for s in spans], indexing="xy")
        grid = (torch.stack(centres, -1) - boxes[k, :2]) / (boxes[k, 2:] - boxes[k, :2]) * 2 - 1
        pasted = functional.grid_sample(masks[None, None, k], grid[None], align_corners=False)[0, 0]
        result[k, spans[1], spans[0]] = pasted if threshold is None else pasted >= threshold
    return result


def linear_assignment(cost: Tensor) -> Tensor:
    """For finite costs, with at least as many rows as columns. Each column in turn takes a row, by the cheapest chain
    of other columns that move aside. Bellman and Ford's relaxation finds that."""
    if cost.dim() > 2:
        return torch.stack([linear_assignment(table) for table in cost])
    table, rows = cost.detach().double().T, cost.new_zeros(0, dtype=torch.long)
    for column, distances in enumerate(table):
        movers = torch.full_like(distances, column, dtype=torch.long)
        for _ in range(column):
            through, via = (table[:column] - table[:column].gather(1, rows[:, None]) + distances[rows, None]).min(0)
            is_shorter = through < distances - 1e-12
            distances, movers = through.where(is_shorter, distances), via.where(is_shorter, movers)
        rows = torch.cat([rows, rows.new_full([1], -1)])
        row = int(distances.index_fill(0, rows[:-1], math.inf).argmin())
        while row >= 0:
            mover = int(movers[row])
            rows[mover], row = row, int(rows[mover])
    return rows


def connected_components(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Spreads each region's first pixel over it, with diagonal neighbours."""
    pool, pixels = functional.max_pool2d if masks.dim() == 3 else functional.max_pool3d, masks[0].numel()
    own = torch.arange(pixels, 0, -1, dtype=torch.float64, device=masks.device).view(masks.shape[1:]) * (masks != 0)
    firsts = own
    while not torch.equal(spread := pool(firsts[:, None], 3, 1, 1)[:, 0] * (masks != 0), firsts):
        firsts = spread
    is_set, roots = own.flatten(1) > 0, (pixels - firsts.flatten(1)).long().clamp(max=pixels - 1)
    labels = ((firsts == own).flatten(1) & is_set).cumsum(1).gather(1, roots)
    areas = torch.zeros_like(roots).scatter_add(1, roots, is_set.long()).gather(1, roots)
    return (labels * is_set).int().view(masks.shape), (areas * is_set).int().view(masks.shape)


def _scored_boxes(scale: int) -> list[Tensor]:
    count = 1000 + 500 * scale
    return [random_boxes(count, 100), torch.randperm(count).float(), torch.randint(3, (count,))]


SAMPLES = [
    Sample(
        "box_iou",
        lambda f, a, b: f(a, b, "cxcywhr"),
        lambda n: [random_rotated_boxes(count * n, 100) for count in (20, 300)],
        box_iou,
        "rotated",
    ),
    Sample("nms", lambda f, boxes, scores, _: f(boxes, scores, 0.5), _scored_boxes, nms),
    Sample("batched_nms", lambda f, *x: f(*x, 0.5), _scored_boxes, batched_nms),
    Sample(
        "nms",
        lambda f, *x: f(*x, 0.1, fmt="cxcywhr"),
        lambda n: [random_rotated_boxes(100 * n, 100), torch.rand(100 * n)],
        nms,
        "rotated",
    ),
    Sample("soft_nms", lambda f, *x: f(*x)[0], lambda n: [random_boxes(100 * n, 100), torch.rand(100 * n)], soft_nms),
    Sample(
        "multiclass_nms",
        lambda f, *x: torch.stack(f(*x, 0.98, 0.3, 100)[:2]),
        lambda n: [random_boxes(400 * n, 100).view(2, -1, 4), torch.rand(2, 200 * n, 5 * n)],
        multiclass_nms,
    ),
    Sample(
        "paste_masks",
        lambda f, masks, boxes: f(masks, boxes, (8 * len(masks), 10 * len(masks))),
        lambda n: [torch.rand(8 * n, 14, 14), random_boxes(8 * n, 64 * n)],
        paste_masks,
    ),
    Sample("linear_assignment", lambda f, cost: f(cost), lambda n: [torch.rand(2, 20 * n, 9)], linear_assignment),
    Sample(
        "connected_components",
        lambda f, masks: torch.stack(f(masks)),
        lambda n: [(torch.rand(2, 20 * n, 30 * n) < 0.35).float()],
        connected_components,
    ),
]
