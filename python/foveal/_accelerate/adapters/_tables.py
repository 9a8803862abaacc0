"""Tables for the separable engine, which adapters make with their libraries' own arithmetic."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import Array, np

SPLINE_MARGIN = 12  # SciPy's, around the pixels of a spline that does not repeat


class Result(enum.IntEnum):
    """As in src/engines/separable/job.h."""

    SUMS, ABOVE, BEST_CLASS, COPIES, LABELS = range(5)


@dataclass(frozen=True)
class Table:
    """For each result along one axis, the weights of consecutive pixels. Only a weight of zero may lie off the map."""

    first: Array
    weights: Array

    @staticmethod
    def picking(pixels: Array) -> "Table":
        return Table(pixels.astype(np.int64), np.ones((len(pixels), 1)))

    @staticmethod
    def identity(extent: int) -> "Table":
        return Table.picking(np.arange(extent))

    @staticmethod
    def at(positions: Array, extent: int, padding: int, is_spline: bool = False) -> "Table":
        """Linear taps, or those of a spline's coefficients."""
        first, weights = torch.ops.foveal._taps_at(torch.from_numpy(positions), extent, is_spline, padding)
        return Table(first.numpy(), weights.numpy())

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, results: slice) -> "Table":
        return Table(self.first[results], self.weights[results])

    def then(self, second: "Table") -> "Table":
        """Both in one."""
        middle = np.minimum(second.first[:, None] + np.arange(second.weights.shape[1]), len(self) - 1)
        pixels = self.first[middle][..., None] + np.arange(self.weights.shape[1])
        first = pixels.min((1, 2))
        steps = pixels - first[:, None, None]
        weights = np.zeros((len(second), steps.max() + 1))
        np.add.at(
            weights, (np.arange(len(second))[:, None, None], steps), self.weights[middle] * second.weights[..., None]
        )
        return Table(first, weights)


def _as_volumes(maps: Tensor, rank: int) -> Tensor:
    maps = maps[(None,) * (rank + 2 - maps.dim())]
    return maps[(slice(None), slice(None), *(None,) * (3 - rank))]


def apply_tables(
    input: Tensor,
    output: Tensor,
    tables: Sequence[Table],
    result: Result = Result.SUMS,
    threshold: float = 0,
    nearest: Sequence[Array] = (),
) -> None:
    """The tables are for the last axes, and up to two others may lead. For labels, `nearest` settles the ties."""
    rank = len(tables)
    tables = [*[Table.identity(1)] * (3 - rank), *tables]
    closest = [*[tables[0].first] * (3 - rank), *nearest] if nearest else []
    lists = [own.first for own in tables], [own.weights for own in tables], closest
    first, weights, ties = ([torch.from_numpy(array) for array in arrays] for arrays in lists)
    volumes = _as_volumes(input, rank), _as_volumes(output, rank)
    torch.ops.foveal._apply_tables(*volumes, first, weights, int(result), threshold, ties)


def spline_coefficients(maps: Tensor, filters: Sequence[bool], padding: int, margin: int, fill: float = 0) -> Tensor:
    """`filters` says of each of the last axes whether it is prefiltered, and so gets the margin."""
    axes = sum(1 << place for place, own in enumerate(reversed(filters)) if own)
    volumes = torch.ops.foveal._spline_coefficients(_as_volumes(maps, len(filters)), padding, margin, axes, fill)
    return volumes.view(*maps.shape[: -len(filters)], *volumes.shape[-len(filters) :])


def run_of(flags: Array) -> slice:
    """From the first true flag to the last."""
    places = np.flatnonzero(flags)
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0)


def fill_around(output: Tensor, inner: Sequence[slice], fill: float) -> Tensor:
    """Fills what lies outside a block of the last axes, and returns the block."""
    for axis, own in enumerate(inner, -len(inner)):
        for start, stop in ((0, own.start), (own.stop, output.size(axis))):
            if stop > start:
                output.narrow(axis, start, stop - start).fill_(fill)
        output = output.narrow(axis, own.start, own.stop - own.start)
    return output
