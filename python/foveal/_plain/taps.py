"""Samples, read tap by tap, for all that grid_sample lacks. `points` is (N, rank, ...), in pixels with x first."""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

_MARGIN = 12  # SciPy's, around the pixels of a spline that does not repeat


def _extended(index: Tensor, extent: int, padding: str) -> Tensor:
    """The pixels that indices stand for."""
    if padding in ("zeros", "border") or extent == 1:
        return index.clamp(0, extent - 1)
    if padding == "circular":
        return index % extent
    rest = index % (2 * extent - 2 * (padding == "mirror"))
    return torch.where(rest < extent, rest, 2 * extent - 1 - (padding == "mirror") - rest)


def _pixels_at(input: Tensor, indices: Tensor, padding: str, fill: Tensor) -> Tensor:
    places, is_inside = torch.zeros_like(indices[:, 0]), torch.ones_like(indices[:, 0], dtype=torch.bool)
    for index, extent in zip(indices.flip(1).unbind(1), input.shape[2:], strict=True):
        pixel = _extended(index, extent, padding)
        places, is_inside = places * extent + pixel, is_inside & (pixel == index)
    values = input.flatten(2).gather(2, places.flatten(1)[:, None].expand(-1, input.size(1), -1))
    values = values.unflatten(2, indices.shape[2:])
    return torch.where(is_inside[:, None], values, fill) if padding == "zeros" else values


def _taps(points: Tensor, steps: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each one's indices, and its distances from the points."""
    for corner in itertools.product(steps, repeat=points.size(1)):
        step = points.new_tensor(corner).view([-1] + [1] * (points.dim() - 2))
        indices = points.detach().floor() + step
        yield indices.long(), torch.where(step > 0, indices - points, points - indices)  # with right-hand slopes


def read_labels(input: Tensor, points: Tensor, nearest: Tensor, padding: str, fill: Tensor) -> Tensor:
    """`nearest` holds the indices of the pixels that settle ties."""
    taps = [
        (_pixels_at(input.detach(), indices, padding, fill), (1 - distances).prod(1, keepdim=True))
        for indices, distances in _taps(points.detach(), (0, 1))
    ]
    winner = closest = _pixels_at(input.detach(), nearest, padding, fill)
    best = torch.stack([(label == winner) * weight for label, weight in taps]).sum(0)
    for candidate, _ in taps:
        score = torch.stack([(label == candidate) * weight for label, weight in taps]).sum(0)
        wins = (score > best) | ((score == best) & (winner != closest) & (candidate < winner))
        winner, best = torch.where(wins, candidate, winner), torch.maximum(score, best)
    return winner


def _cubic(distances: Tensor, is_spline: bool) -> Tensor:
    if is_spline:
        return ((2 - distances) ** 3 - 4 * (1 - distances).clamp(min=0) ** 3) / 6
    near, far = (1.25 * distances - 2.25) * distances**2 + 1, -0.75 * (distances - 1) * (distances - 2) ** 2
    return torch.where(distances < 1, near, far)


def read_taps(input: Tensor, points: Tensor, mode: str, padding: str, fill: Tensor) -> Tensor:
    """In spline mode, `input` holds the coefficients."""
    if mode == "nearest":
        nearest = _pixels_at(input, points.detach().round().long(), padding, fill)
        return nearest + 0 * points[:, :1] if input.is_floating_point() else nearest
    terms = []
    for indices, distances in _taps(points, (0, 1) if mode == "bilinear" else (-1, 0, 1, 2)):
        weights = 1 - distances if mode == "bilinear" else _cubic(distances, mode == "spline")
        terms.append(_pixels_at(input, indices, padding, fill) * math.prod(weights.split(1, 1)))
    return sum(terms[1:], terms[0])


def read_spline(input: Tensor, points: Tensor, padding: str, fill: Tensor) -> Tensor:
    """Solves for the coefficients along each axis."""
    continuation = {"zeros": "mirror", "border": "reflection"}.get(padding, padding)
    if continuation != padding:
        ranges = [torch.arange(-_MARGIN, n + _MARGIN, device=input.device) for n in input.shape[2:]]
        padded = torch.stack(torch.meshgrid(ranges, indexing="ij")).flip(0)
        input, points = _pixels_at(input, padded.expand(len(input), *padded.shape), padding, fill), points + _MARGIN
    for axis in range(2, input.dim()):
        extent = input.size(axis)
        unit, pixels = torch.eye(extent).to(input), torch.arange(extent, device=input.device)
        before, after = (unit[_extended(pixels + step, extent, continuation)] for step in (-1, 1))
        input = (input.movedim(axis, -1) @ torch.linalg.inv((before + 4 * unit + after) / 6).T).movedim(-1, axis)
    return read_taps(input, points, "spline", padding, fill)
