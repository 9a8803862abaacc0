"""Shapes that no model of the main table has: where a kernel that is tuned for those would fall behind."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from inputs import boxes, proposals
from workloads import Workload, attention, deformable, pyramid, region, suppression, suppression_by_class, warp

LEVELS = [(32, 40), (16, 20), (8, 10)]


def pooled(
    operator: str,
    name: str,
    channels: int = 64,
    count: int = 100,
    extent: tuple[int, int] = (50, 76),
    images: int = 1,
    size: int = 7,
    sides: tuple[float, float] = (2, 30),
) -> Workload:
    if operator.startswith("ps_"):
        channels = max(channels // 8, 1) * size * size
    options = {"roi_align": (2, True), "ps_roi_align": (2,)}.get(operator, ())
    return region(f"{operator}/{name}", (images, channels, *extent), count, sides, (size, size), 1, *options)


def in_all_forms(row: Workload) -> list[Workload]:
    return [row, row.in_type(torch.float64), row.in_type(torch.bfloat16), row.channels_last(), row.on_one_thread()]


def region_shapes(operator: str) -> list[Workload]:
    shape = functools.partial(pooled, operator)
    return [
        *in_all_forms(shape("usual")),
        *[shape(f"{channels}-channels", channels) for channels in (1, 17, 100)],
        shape("3-channels", 3).channels_last(),
        shape("100-channels", 100).channels_last(),
        shape("32-images", 32, 64, (28, 28), images=32),
        shape("one-box", count=1),
        shape("one-box", count=1).channels_last(),
        shape("one-box-one-channel", 1, 1),
        shape("4x4-map", extent=(4, 4), sides=(1, 4)),
        shape("one-bin", size=1),
        shape("tiny-boxes", sides=(0.5, 2)),
        shape("few-huge-boxes", 16, 4, (400, 400), sides=(200, 400)),
        shape("many-boxes", 8, 5000, size=2),
    ]


def warp_shapes() -> list[Workload]:
    photo, features, volume = (2, 3, 128, 128), (2, 32, 64, 64), (1, 4, 32, 32, 32)
    return [
        *in_all_forms(warp("photo", photo)),
        *in_all_forms(warp("features", features)),
        *in_all_forms(warp("small-volume", volume)),
        *[warp(f"{channels}-channels", (1, channels, 96, 96)) for channels in (1, 2, 5, 7, 17, 100)],
        *[warp(f"{channels}-channels", (1, channels, 96, 96)).channels_last() for channels in (2, 4, 5)],
        *[warp(f"{mode}-photo", photo, mode, "border") for mode in ("nearest", "bicubic")],
        *[warp(f"{mode}-features", features, mode, "reflection") for mode in ("nearest", "bicubic")],
        warp("nearest-labels", (1, 1, 256, 256), "nearest"),
        warp("nearest-volume", volume, "nearest"),
        warp("256-digits", (256, 1, 28, 28)),
        warp("correlation-lookup", (2000, 1, 46, 62), points=(9, 9)),
        warp("4x4-map", (1, 8, 4, 4)),
        warp("4x4-maps", (64, 256, 4, 4)),
        warp("one-point", features, points=(1, 1)),
        warp("keypoints", (1, 256, 60, 80), points=(1, 500)),
        warp("scattered-photo", (1, 3, 512, 512), points=(1, 100_000)),
        warp("colour-table", (1, 3, 33, 33, 33), points=(1, 256, 256)),
        warp("one-row", (1, 16, 1, 5000), points=(1, 20_000)),
    ]


def convolution_shapes() -> list[Workload]:
    return [
        *in_all_forms(deformable("usual", (1, 32, 32, 32), 32)),
        *[deformable(f"{channels}-channels", (1, channels, 32, 32), channels) for channels in (1, 3, 17, 100)],
        deformable("4x4-map", (1, 16, 4, 4), 16),
        deformable("4x4-map-512-channels", (1, 512, 4, 4), 512),
        deformable("7x7-maps", (32, 128, 7, 7), 128),
        deformable("wide-output", (1, 8, 32, 32), 512),
        deformable("32-groups", (1, 128, 24, 24), 128, groups=32),
        deformable("an-offset-for-each-channel", (1, 16, 32, 32), 16, offset_groups=16),
    ]


def attention_shapes() -> list[Workload]:
    return [
        *[row for row in in_all_forms(attention("decoder", 300, LEVELS)) if "channels-last" not in row.name],
        attention("one-query", 1, LEVELS),
        attention("one-head", 1000, LEVELS, 1, 64),
        attention("depth-5", 1000, LEVELS, 3, 5),
        attention("4x4-map", 16, [(4, 4)]),
    ]


def suppression_shapes() -> list[Workload]:
    def scene() -> torch.Tensor:
        return proposals(3000, 100)

    def crowd() -> torch.Tensor:
        return proposals(5000, 1)

    return [
        *[suppression(f"{count}-boxes", functools.partial(proposals, count, 3), 0.5) for count in (1, 10)],
        *[suppression(f"threshold-{threshold}", scene, threshold) for threshold in (0, 0.05, 0.3, 0.95)],
        *[suppression(f"one-crowd-{threshold}", crowd, threshold) for threshold in (0, 0.5, 0.9)],
        suppression("all-sizes", lambda: boxes(5000, 2, 800), 0.5),
        suppression("usual", scene, 0.5).in_type(torch.float64),
        suppression("usual", scene, 0.5).on_one_thread(),
        *[suppression_by_class(f"{classes}-classes", scene, classes) for classes in (1, 1000)],
        suppression_by_class("10-boxes", lambda: proposals(10, 3), 3),
    ]


def with_backward(rows: Sequence[Workload], *wrt: int) -> list[Workload]:
    return [both for row in rows for both in (row, row.trained(*wrt))]


REGIONS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
SHAPES = [
    *with_backward([row for operator in REGIONS for row in region_shapes(operator)], 0),
    *with_backward([*in_all_forms(pyramid("usual", 100, 7, 50, (256, 320))), pyramid("one-box", 1, 7, 17)], 0),
    *suppression_shapes(),
    *with_backward(warp_shapes(), 0, 1),
    *with_backward(convolution_shapes(), 0, 1, 2, 3),
    *with_backward(attention_shapes(), 0, 3, 4),
]


@dataclass(frozen=True)
class Series:
    """One kind of work at growing sizes."""

    workload: Callable[[int], Workload]
    sizes: Sequence[int]


CHANNELS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96)
COUNTS = [round(1.5**power) for power in range(1, 18)]

# These cross every size at which a kernel changes its route.
FINE_STEPS = [
    Series(lambda n: pooled("roi_align", "channels", n), CHANNELS),
    Series(lambda n: pooled("roi_align", "channels", n).trained(0), CHANNELS),
    Series(lambda n: pooled("roi_align", "boxes", count=n), COUNTS),
    Series(lambda n: pooled("roi_align", "boxes", count=n).trained(0), COUNTS),
    Series(lambda n: pooled("roi_pool", "channels", n), CHANNELS),
    Series(lambda n: pooled("roi_pool", "boxes", count=n).trained(0), COUNTS),
    Series(lambda n: pooled("ps_roi_align", "boxes", count=n).trained(0), COUNTS),
    Series(lambda n: suppression("boxes", lambda: proposals(10 * n, n), 0.5), COUNTS),
    Series(lambda n: warp("channels", (1, n, 96, 96)), CHANNELS),
    Series(lambda n: warp("channels", (1, n, 96, 96)).trained(0, 1), CHANNELS),
    Series(lambda n: warp("points", (1, 64, 96, 96), points=(n, 16)), COUNTS),
    Series(lambda n: warp("points", (1, 64, 96, 96), points=(n, 16)).trained(0, 1), COUNTS),
    Series(lambda n: deformable("channels", (1, n, 32, 32), 32), CHANNELS),
    Series(lambda n: deformable("filters", (1, 32, 32, 32), n).trained(0, 1, 2, 3), CHANNELS),
    Series(lambda n: attention("queries", 4 * n, LEVELS).trained(0, 3, 4), COUNTS),
]


def aerial_scene(scale: int) -> Workload:
    return suppression("scene", lambda: proposals(30000 * scale, 5000 * scale, (8000, 8000 * scale), 80), 0.5)


# The first of each is about as large as a row of the main table.
TENFOLD = [
    Series(workload, (1, 10))
    for workload in (
        lambda n: pooled("roi_align", "boxes", 256, 1000 * n, (200, 304)).trained(0),
        lambda n: pooled("roi_align", "area-and-boxes", 256, 1000 * n, (200 * n, 304)).trained(0),
        lambda n: pooled("roi_pool", "images", 512, 300 * n, images=n).trained(0),
        lambda n: pooled("ps_roi_align", "images", 80, 1000 * n, images=n).trained(0),
        lambda n: pooled("ps_roi_pool", "images", 168, 300 * n, images=n).trained(0),
        lambda n: pyramid("boxes", 1000 * n, 7).trained(0, 1, 2, 3),
        aerial_scene,
        lambda n: warp("images", (8 * n, 3, 256, 256)).trained(0, 1),
        lambda n: warp("area", (1, 64, 192 * n, 320)).trained(0, 1),
        lambda n: warp("depth", (1, 2, 96 * n, 112, 96)).trained(0, 1),
        lambda n: deformable("area", (2, 128, 50 * n, 76), 128).trained(0, 1, 2, 3),
        lambda n: attention("queries", 5000 * n, [(50, 76), (25, 38), (13, 19), (7, 10)]).trained(0, 3, 4),
    )
]
