"""Box formats and overlaps as elementwise formulas, for ONNX and for the plain definitions.

`m` is torch, or an Arithmetic that adds ONNX nodes. A box is a list of columns, which broadcast against the other's.
"""

import functools
import math
import operator
from typing import Any

Columns = list[Any]
WIDTHS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8, "xyzxyz": 6}
ROTATED = ("cxcywhr", "xywhr", "xyxyxyxy")


def corners(box: Columns, fmt: str) -> Columns:
    """Of an upright box."""
    if fmt == "xywh":
        return [box[0], box[1], box[0] + box[2], box[1] + box[3]]
    if fmt == "cxcywh":
        return [box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2]
    return box


def _quotient(m: Any, top: Any, bottom: Any) -> Any:
    """Just the top, where the bottom is zero."""
    return top / m.where(m.abs(bottom) > 1e-30, bottom, 1.0)


def _frame(m: Any, box: Columns, fmt: str) -> Columns:
    """Of a rotated box: its centre, half its sides, and the cosine and the sine of its angle."""
    if fmt == "xyxyxyxy":
        run, rise, dx, dy = box[2] - box[0], box[1] - box[3], box[4] - box[2], box[5] - box[3]
        width, height = m.sqrt(run * run + rise * rise), m.sqrt(dx * dx + dy * dy)
        cos, sin = _quotient(m, run, width), _quotient(m, rise, width)
    else:
        width, height = m.relu(box[2]), m.relu(box[3])
        cos, sin = m.cos(box[4] * (math.pi / 180)), m.sin(box[4] * (math.pi / 180))
    u, v = width / 2, height / 2
    x, y = (box[0], box[1]) if fmt == "cxcywhr" else (box[0] + u * cos + v * sin, box[1] + v * cos - u * sin)
    return [x, y, u, v, cos, sin]


def _rotated_intersection(m: Any, a: Columns, b: Columns) -> Any:
    """The method of src/geometry/rotated_overlap.h."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    middle = dx * b[4] - dy * b[5], dx * b[5] + dy * b[4]
    cos, sin = a[4] * b[4] + a[5] * b[5], a[5] * b[4] - a[4] * b[5]
    signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
    outline = [(i * a[2] * cos + j * a[3] * sin, j * a[3] * cos - i * a[2] * sin) for i, j in signs]

    def clamped(value: Any, axis: int) -> Any:
        return m.minimum(m.maximum(value, middle[axis] - b[2 + axis]), middle[axis] + b[2 + axis])

    area = 0
    for (x, y), (next_x, next_y) in zip(outline, outline[1:] + outline[:1], strict=True):
        y0, y1 = clamped(y, 1), clamped(next_y, 1)
        x0, x1 = (x + (next_x - x) * m.clamp(_quotient(m, end - y, next_y - y), 0.0, 1.0) for end in (y0, y1))
        c0, c1 = clamped(x0, 0), clamped(x1, 0)
        area = area + (y1 - y0) * (c0 + _quotient(m, c1 - c0, x1 - x0) * (x1 - (c0 + c1) / 2))
    return m.relu(area)


def _gaussian_overlap(m: Any, a: Columns, b: Columns) -> Any:
    dx, dy = a[0] - b[0], a[1] - b[1]
    cos, sin = a[4] * b[4] + a[5] * b[5], a[5] * b[4] - a[4] * b[5]
    least = 4 * a[2] * a[3] * b[2] * b[3]
    excess = a[2] * a[3] - b[2] * b[3], cos * (a[2] * b[3] - a[3] * b[2]), sin * (a[2] * b[2] - a[3] * b[3])
    spreads = [s for _, _, u, v, c, n in (a, b) for s in (u * (dx * n + dy * c), v * (dx * c - dy * n))]
    determinant = least + sum(term * term for term in excess)
    coefficient = m.exp(-0.75 * _quotient(m, sum(s * s for s in spreads), determinant))
    shortfall = 1 - coefficient * m.sqrt(_quotient(m, least, determinant))
    return 1 - m.sqrt(m.clamp(shortfall, -math.expm1(-1e-7), 1.0) + 1e-7)


def overlap(m: Any, a: Columns, b: Columns, fmt: str, mode: str) -> Any:
    if fmt in ROTATED:
        a, b = _frame(m, a, fmt), _frame(m, b, fmt)
        if mode == "probiou":
            return _gaussian_overlap(m, a, b)
        common, first, second = _rotated_intersection(m, a, b), 4 * a[2] * a[3], 4 * b[2] * b[3]
    else:
        a, b, rank = corners(a, fmt), corners(b, fmt), len(a) // 2
        shared = [m.relu(m.minimum(a[rank + i], b[rank + i]) - m.maximum(a[i], b[i])) for i in range(rank)]
        sides = ([box[rank + i] - box[i] for i in range(rank)] for box in (a, b))
        common, first, second = (functools.reduce(operator.mul, lengths) for lengths in (shared, *sides))
    whole = first if mode == "iof" else first + second - common
    return common / whole if WIDTHS[fmt] == 4 else _quotient(m, common, whole)
