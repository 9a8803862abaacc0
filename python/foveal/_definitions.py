"""Operators that PyTorch lacks, in plain tensor operations, as a user would write them without foveal.

`foveal check` and the tests compare with these, and the benchmarks time them.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from foveal._ops._overlaps import overlap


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


def _mean_of_samples(
    input: Tensor,
    rois: Tensor,
    sides: Tensor,
    output_size: int | Sequence[int],
    sampling_ratio: int,
    locate: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`locate(boxes, offsets)` turns offsets from the boxes' centres along their sides into pixels. x comes first."""
    rank = input.dim() - 2
    bins = [output_size] * rank if isinstance(output_size, int) else list(output_size)
    extent = sides.new_tensor(input.shape[2:][::-1])
    counts = (sides.detach().flip(1) / sides.new_tensor(bins)).ceil().long()
    counts = counts.fill_(sampling_ratio) if sampling_ratio > 0 else counts
    kinds = torch.cat([rois[:, :1].detach().round().long(), counts], 1)
    result = input.new_zeros(len(rois), input.size(1), *bins)
    for kind in kinds[counts.amin(1) > 0].unique(dim=0):
        boxes, (image, *per_bin) = (kinds == kind).all(1).nonzero()[:, 0], kind.tolist()
        lattice = [count * samples for count, samples in zip(bins, per_bin, strict=True)]
        fractions = torch.cartesian_prod(*[(torch.arange(n).to(sides) + 0.5) / n - 0.5 for n in lattice]).flip(1)
        points = locate(boxes, fractions * sides[boxes, None])
        grid = ((2 * points + 1) / extent - 1).reshape([1] * (rank - 1) + list(points.shape))
        samples = functional.grid_sample(input[None, image], grid, padding_mode="border", align_corners=False)
        samples = samples.flatten(0, -3) * ((points >= -1) & (points <= extent)).all(2)
        pool = functional.avg_pool2d if rank == 2 else functional.avg_pool3d
        result = result.index_copy(0, boxes, pool(samples.transpose(0, 1).unflatten(2, lattice), per_bin))
    return result


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    centres, sides = (boxes[:, None, 1:3] * spatial_scale - aligned / 2), boxes[:, 3:5] * spatial_scale
    cos, sin = (boxes[:, 5] * (math.pi / 180)).cos(), (boxes[:, 5] * (math.pi / 180)).sin()
    turns = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    sides = sides if aligned else sides.clamp(min=1)
    return _mean_of_samples(input, boxes, sides, output_size, sampling_ratio, lambda k, d: centres[k] + d @ turns[k])


def roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    low, high = (boxes[:, 1:] * spatial_scale - aligned / 2).chunk(2, 1)
    sides = high - low if aligned else (high - low).clamp(min=1)
    centres = (low + sides / 2)[:, None]
    return _mean_of_samples(input, boxes, sides, output_size, sampling_ratio, lambda k, d: centres[k] + d)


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
