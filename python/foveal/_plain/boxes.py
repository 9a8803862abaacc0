"""Overlaps, suppression, matching and masks."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from foveal._plain.grids import listed, sample_grid
from foveal._plain.overlaps import overlap
from foveal._plain.samples import Sample, random_boxes, random_rotated_boxes

PAIRS_AT_ONCE = 1 << 18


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
        is_suppressed, step = torch.zeros_like(order, dtype=torch.bool), PAIRS_AT_ONCE // max(len(order), 1) + 1
        for first in range(0, len(order), step):
            overlaps = box_iou(boxes[order[first : first + step]], boxes[order[first:]], fmt, mode)
            is_suppressed[first:] |= (overlaps.double() > iou_threshold).triu(1).any(0)
        return order[~is_suppressed]
    kept = [order[:0]]
    while len(order) > 0:
        kept.append(order[:1])
        is_suppressed = box_iou(boxes[order[0]], boxes[order[1:]], fmt, mode, paired=True).double() > iou_threshold
        order = order[1:][~is_suppressed]
    return torch.cat(kept)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    suppress: Callable[[Tensor, Tensor, float], Tensor] = nms,
) -> Tensor:
    is_kept = torch.zeros_like(idxs, dtype=torch.bool)
    for label in idxs.unique():
        own = (idxs == label).nonzero()[:, 0]
        is_kept[own[suppress(boxes[own], scores[own], iou_threshold)]] = True
    return is_kept.nonzero()[scores[is_kept].argsort(descending=True, stable=True), 0]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    fmt: str = "xyxy",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    live = torch.arange(0 if (scores < min_score).all() else len(boxes), device=boxes.device)
    taken, taken_scores = [live[:0]], [scores[:0]]
    while len(live) > 0:
        best = scores.argmax(0, keepdim=True)
        taken.append(live[best])
        taken_scores.append(scores[best])
        iou = box_iou(boxes[taken[-1]], boxes[live], fmt, paired=True).nan_to_num(0)
        iou = iou if idxs is None else iou * (idxs[live] == idxs[taken[-1]])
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
        for label in listed((table > score_threshold).any(0).nonzero()[:, 0]):
            own = (table[:, label] > score_threshold).nonzero()[:, 0]
            is_kept[own[suppress(boxes[image, own], table[own, label], iou_threshold)], label] = True
        best = is_kept.nonzero()[table[is_kept].argsort(descending=True, stable=True)[:max_output]]
        indices[image, : len(best)], classes[image, : len(best)] = best.T
    return indices, classes, (indices >= 0).sum(1)


def paste_masks(masks: Tensor, boxes: Tensor, size: Sequence[int], threshold: float | None = None) -> Tensor:
    """Each mask is sampled near its box only."""
    result = masks.new_zeros(len(masks), *size, dtype=masks.dtype if threshold is None else torch.bool)
    for k, (left, top, right, bottom) in enumerate(listed(boxes)):
        spans = []
        for low, high, cells, extent in ((left, right, masks.size(2), size[1]), (top, bottom, masks.size(1), size[0])):
            margin = (high - low) / cells
            spans.append(slice(max(math.floor(low - margin), 0), min(math.ceil(high + margin), extent)))
        if right <= left or bottom <= top or any(span.stop <= span.start for span in spans):
            continue
        centres = torch.meshgrid([torch.arange(s.start, s.stop).to(boxes) + 0.5 for s in spans], indexing="xy")
        grid = (torch.stack(centres, -1) - boxes[k, :2]) / (boxes[k, 2:] - boxes[k, :2]) * 2 - 1
        pasted = sample_grid(masks[None, None, k], grid[None])[0, 0]
        result[k, spans[1], spans[0]] = pasted if threshold is None else pasted >= threshold
    return result


def _cheapest_rows(table: Tensor) -> Tensor:
    """For finite costs (columns, rows), with at least as many rows. Each column in turn takes a row, by the cheapest
    chain of other columns that move aside. The rows' prices keep all steps positive, as Dijkstra's search needs."""
    prices, rows, owners = table.new_zeros(table.size(1)), list[int](), dict[int, int]()
    for column, costs in enumerate(table):
        distances, movers = costs - prices, torch.full_like(costs, column, dtype=torch.long)
        is_done = torch.zeros_like(costs, dtype=torch.bool)
        while (row := int(distances.masked_fill(is_done, math.inf).argmin())) in owners:
            is_done[row], steps = True, table[owners[row]] - prices
            through = distances[row] + (steps - steps[row])
            is_shorter = (through < distances) & ~is_done
            distances, movers = through.where(is_shorter, distances), movers.masked_fill(is_shorter, owners[row])
        prices += (distances - distances[row]) * is_done
        rows.append(-1)
        while row >= 0:
            owners[row] = mover = int(movers[row])
            rows[mover], row = row, rows[mover]
    return table.new_tensor(rows, dtype=torch.long)


def _assigned(cost: Tensor, limit: float | None) -> Tensor:
    rows, is_allowed = (
        cost.new_full(cost.shape[1:], -1, dtype=torch.long),
        cost < math.inf if limit is None else cost <= limit,
    )
    if not is_allowed.any():
        return rows
    table = cost - (0 if limit is None or math.isinf(limit) else limit)
    # Each kind of infinity outweighs any sum of the lesser kinds.
    pairs, largest = (
        2 * min(cost.shape) + 1,
        float(table.masked_fill(~is_allowed, 0).nan_to_num(0, 0, 0).abs().max()) or 1,
    )
    is_free = limit is not None and limit < math.inf
    table = table.clamp(min=-pairs * largest).masked_fill(~is_allowed, 0 if is_free else pairs**2 * largest)
    if cost.size(0) >= cost.size(1):
        rows = _cheapest_rows(table.T)
    else:
        rows[_cheapest_rows(table)] = torch.arange(len(table), device=cost.device)
    return rows.masked_fill(~is_allowed.gather(0, rows.clamp(min=0)[None])[0], -1)


def linear_assignment(cost: Tensor, counts: Tensor | None = None, cost_limit: float | None = None) -> Tensor:
    rows = cost.new_full((*cost.shape[:-2], cost.size(-1)), -1, dtype=torch.long)
    for index in itertools.product(*map(range, cost.shape[:-2])):
        count = cost.size(-1) if counts is None else int(counts[index])
        rows[index][:count] = _assigned(cost[index][:, :count].detach().double(), cost_limit)
    return rows


def connected_components(masks: Tensor, diagonal: bool = True, by_value: bool = False) -> tuple[Tensor, Tensor]:
    """Each round hangs the root of every region onto the lowest root beside it."""
    is_set, places = masks != 0, torch.arange(masks.numel(), device=masks.device).view(masks.shape)
    values, links, roots = masks if by_value else is_set, [], places.flatten().clone()
    for step in itertools.product((-1, 0, 1), repeat=masks.dim() - 1):
        if step > (0,) * len(step) and (diagonal or sum(map(abs, step)) == 1):
            here, there = (
                (..., *(slice(max(sign * n, 0), min(sign * n, 0) or None) for n in step)) for sign in (-1, 1)
            )
            is_joined = is_set[here] & (values[here] == values[there])
            links.append(torch.stack([places[here][is_joined], places[there][is_joined]]))
    ends = torch.cat(links, 1)
    while ends.numel():
        roots.scatter_reduce_(0, ends.amax(0), ends.amin(0), "amin")
        while not torch.equal(shorter := roots[roots], roots):
            roots = shorter
        ends = roots[ends]
        ends = ends[:, ends[0] != ends[1]]
    numbers = (is_set & (roots.view(masks.shape) == places)).flatten(1).cumsum(1).flatten()
    labels, areas = (own[roots].view(masks.shape) * is_set for own in (numbers, roots.bincount(minlength=len(roots))))
    return labels.int(), areas.int()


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
