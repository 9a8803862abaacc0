"""Box formats and overlaps as elementwise formulas, shared by ONNX export and the reference definitions.

`m` is torch, or an Arithmetic that emits ONNX nodes. A box is a list of columns, which broadcast against the other box.
"""

import functools
import itertools
import math
import operator
from typing import Any

Columns = list[Any]
Point = tuple[Any, Any]
WIDTHS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8, "xyzxyz": 6, "cxcyczwhdr": 7}
ROTATED = ("cxcywhr", "xywhr", "xyxyxyxy")


def corners(box: Columns, fmt: str) -> Columns:
    """Converts an axis-aligned box to corner format."""
    if fmt == "xywh":
        return [box[0], box[1], box[0] + box[2], box[1] + box[3]]
    if fmt == "cxcywh":
        return [box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2]
    return box


def _safe_divide(m: Any, top: Any, bottom: Any) -> Any:
    """top / bottom, or just top where bottom is zero."""
    return top / m.where(m.abs(bottom) > 1e-30, bottom, 1.0)


def _frame(m: Any, box: Columns, fmt: str) -> Columns:
    """Converts a rotated box to (cx, cy, half width, half height, cos, sin)."""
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
    spans = []  # of b along its own axes, cropped to a's surroundings
    for axis, (along, across) in enumerate([(cos, sin), (sin, cos)]):
        crop = 2 * (a[2] * m.abs(along) + a[3] * m.abs(across))
        low, high = m.maximum(middle[axis] - b[2 + axis], 0 - crop), m.minimum(middle[axis] + b[2 + axis], crop)
        spans.append((low, m.maximum(low, high)))
    ends = [(spans[0][i], spans[1][j]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
    outline = [(u * cos - v * sin, u * sin + v * cos) for u, v in ends]

    def clamped(value: Any, axis: int) -> Any:
        return m.minimum(m.maximum(value, 0 - a[2 + axis]), a[2 + axis])

    area = 0
    for (x, y), (next_x, next_y) in zip(outline, outline[1:] + outline[:1], strict=True):
        y0, y1 = clamped(y, 1), clamped(next_y, 1)
        x0, x1 = (x + (next_x - x) * m.clamp(_safe_divide(m, end - y, next_y - y), 0.0, 1.0) for end in (y0, y1))
        c0, c1 = clamped(x0, 0), clamped(x1, 0)
        area = area + (y1 - y0) * (c0 + _safe_divide(m, c1 - c0, x1 - x0) * (x1 - (c0 + c1) / 2))
    return m.relu(area)


def _gaussian_overlap(m: Any, a: Columns, b: Columns) -> Any:
    dx, dy = a[0] - b[0], a[1] - b[1]
    cos, sin = a[4] * b[4] + a[5] * b[5], a[5] * b[4] - a[4] * b[5]
    least = 4 * a[2] * a[3] * b[2] * b[3]
    excess = a[2] * a[3] - b[2] * b[3], cos * (a[2] * b[3] - a[3] * b[2]), sin * (a[2] * b[2] - a[3] * b[3])
    spreads = [s for _, _, u, v, c, n in (a, b) for s in (u * (dx * n + dy * c), v * (dx * c - dy * n))]
    determinant = least + sum(term * term for term in excess)
    return _hellinger_overlap(m, least, determinant, sum(s * s for s in spreads))


def _hellinger_overlap(m: Any, least: Any, determinant: Any, spread: Any) -> Any:
    """The numbers are those of Hellinger in src/geometry/gaussian_overlap.h."""
    shortfall = 1 - m.exp(-0.75 * _safe_divide(m, spread, determinant)) * m.sqrt(_safe_divide(m, least, determinant))
    return 1 - m.sqrt(m.clamp(shortfall, -math.expm1(-1e-7), 1.0) + 1e-7)


def _cross(a: Point, b: Point, c: Point, d: Point) -> Any:
    """Twice the signed area of the quadrilateral abcd."""
    return (c[0] - a[0]) * (d[1] - b[1]) - (c[1] - a[1]) * (d[0] - b[0])


def _hull(m: Any, box: Columns) -> list[Point]:
    """The convex hull of four corners, as in src/geometry/box_formats.h."""
    p = list(zip(box[::2], box[1::2], strict=True))

    def chosen(condition: Any, then: Point, otherwise: Point) -> Point:
        return m.where(condition, then[0], otherwise[0]), m.where(condition, then[1], otherwise[1])

    def swap_if(condition: Any, i: int, j: int) -> None:
        p[i], p[j] = chosen(condition, p[j], p[i]), chosen(condition, p[i], p[j])

    given, second, third = (m.abs(_cross(p[0], p[i], p[j], p[k])) for i, j, k in ((1, 2, 3), (2, 1, 3), (1, 3, 2)))
    swap_if((second > given) & (second >= third), 1, 2)
    swap_if(third > m.maximum(given, second), 2, 3)
    swap_if(_cross(p[0], p[3], p[2], p[1]) > 0, 1, 3)
    return [chosen(_cross(p[i], p[i - 1], p[i - 3], p[i]) > 0, p[i - 1], p[i]) for i in range(4)]


def _hull_intersection(m: Any, a: list[Point], b: list[Point]) -> Any:
    """The method of src/geometry/quadrilateral_overlap.h."""
    total = 0
    for i, j in itertools.product(range(4), repeat=2):
        (p, q), (r, s) = (a[i - 1], a[i]), (b[j - 1], b[j])
        left, right = m.minimum(p[0], q[0]), m.maximum(p[0], q[0])
        x0, x1 = (m.minimum(m.maximum(end[0], left), right) for end in (r, s))
        slope, other = _safe_divide(m, q[1] - p[1], q[0] - p[0]), _safe_divide(m, s[1] - r[1], s[0] - r[0])
        d0, d1 = (p[1] - r[1] + (x - p[0]) * slope - (x - r[0]) * other for x in (x0, x1))
        span = m.abs(d0) + m.abs(d1)
        total = total + m.sign(p[0] - q[0]) * (x1 - x0) * (span - 2 * _safe_divide(m, m.relu(0 - d0 * d1), span))
    return m.relu(total / 4)


def _moments(m: Any, hull: list[Point]) -> Columns:
    """The mean's offset from the first corner, and three times the covariance: (x, y, xx, xy, yy)."""
    a, b, c = ((x - hull[0][0], y - hull[0][1]) for x, y in hull[1:])
    triangles = [(p[0] * q[1] - p[1] * q[0], [p, q, (p[0] + q[0], p[1] + q[1])]) for p, q in ((a, b), (b, c))]
    area = triangles[0][0] + triangles[1][0]
    mean = [_safe_divide(m, sum(own * points[2][i] for own, points in triangles), area) / 3 for i in range(2)]
    return mean + [
        _safe_divide(m, sum(own * p[i] * p[j] for own, points in triangles for p in points), area) / 4
        - 3 * mean[i] * mean[j]
        for i, j in ((0, 0), (0, 1), (1, 1))
    ]


def _covariance_overlap(m: Any, a: list[Point], b: list[Point]) -> Any:
    first, second = _moments(m, a), _moments(m, b)
    dx, dy = (a[0][i] - b[0][i] + (first[i] - second[i]) for i in range(2))
    xx, xy, yy = (first[i] + second[i] for i in (2, 3, 4))
    least = 4 * m.sqrt(
        m.relu(first[2] * first[4] - first[3] * first[3]) * m.relu(second[2] * second[4] - second[3] * second[3])
    )
    return _hellinger_overlap(m, least, xx * yy - xy * xy, dx * (yy * dx - xy * dy) + dy * (xx * dy - xy * dx))


def _slant(m: Any, box: Columns) -> Any:
    """CIoU's aspect angle, which is 0 for a point."""
    width, height = box[2] - box[0], box[3] - box[1]
    has_extent = m.abs(width) + m.abs(height) > 0
    return m.atan(m.where(has_extent, width, 0.0) / m.where(has_extent, height, 1.0))


def _penalty(m: Any, a: Columns, b: Columns, mode: str, iou: Any, union: Any, eps: float) -> Any:
    """What GIoU, DIoU and CIoU subtract from the IoU of two boxes in corner format."""
    rank = len(a) // 2
    enclosing = [m.relu(m.maximum(a[rank + i], b[rank + i]) - m.minimum(a[i], b[i])) for i in range(rank)]
    if mode == "giou":
        whole = functools.reduce(operator.mul, enclosing) + eps
        return (whole - union) / whole if rank == 2 else _safe_divide(m, whole - union, whole)
    offsets = [(a[i] + a[rank + i]) / 2 - (b[i] + b[rank + i]) / 2 for i in range(rank)]
    distance = sum(x * x for x in offsets) / (sum(x * x for x in enclosing) + (eps or 1e-7))
    if mode == "diou":
        return distance
    turn = _slant(m, a) - _slant(m, b)
    mismatch = 4 / math.pi**2 * turn * turn
    return distance + m.detach(mismatch / (1 - iou + mismatch + (eps or 1e-7))) * mismatch


def overlap(m: Any, a: Columns, b: Columns, fmt: str, mode: str, eps: float = 0.0) -> Any:
    if fmt == "xyxyxyxy":
        a, b = _hull(m, a), _hull(m, b)
        if mode == "probiou":
            return _covariance_overlap(m, a, b)
        first, second = _cross(*a) / 2, _cross(*b) / 2
        common = _hull_intersection(m, a, b)
    elif fmt == "cxcyczwhdr":
        depths, dz = (m.relu(a[5]), m.relu(b[5])), b[2] - a[2]
        shared_depth = m.minimum(depths[0] / 2, dz + depths[1] / 2) + m.minimum(depths[0] / 2, depths[1] / 2 - dz)
        a, b = (_frame(m, [box[i] for i in (0, 1, 3, 4, 6)], "cxcywhr") for box in (a, b))
        common = _rotated_intersection(m, a, b) * m.relu(shared_depth)
        first, second = 4 * a[2] * a[3] * depths[0], 4 * b[2] * b[3] * depths[1]
    elif fmt in ROTATED:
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
    whole = whole + eps if eps else whole
    ratio = common / whole if WIDTHS[fmt] == 4 else _safe_divide(m, common, whole)
    return ratio if mode in ("iou", "iof") else ratio - _penalty(m, a, b, mode, ratio, whole, eps)
