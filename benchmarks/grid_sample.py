import random
from typing import Any

import torch
from inputs import flow
from torch import Tensor
from workloads import (
    CHANNELS,
    COUNTS,
    Inputs,
    OnnxNode,
    Series,
    Suite,
    Workload,
    in_all_forms,
    in_any_form,
    log_uniform,
    with_backward,
)


def warp(
    name: str, shape: tuple[int, ...], mode: str = "bilinear", padding: str = "zeros", points: tuple[int, ...] = ()
) -> Workload:
    """Along a smooth flow, or at a grid of random `points`."""

    def inputs() -> Inputs:
        features = torch.randn(shape)
        return features, torch.rand(shape[0], *points, len(points)) * 2 - 1 if points else flow(shape[0], shape[2:], 6)

    attributes = {"mode": mode.removeprefix("bi"), "padding_mode": padding, "align_corners": 1}
    return Workload(
        f"grid_sample/{name}",
        inputs,
        lambda lib, x, grid: lib.grid_sample(x, grid, mode, padding, True),
        onnx=OnnxNode("GridSample", lambda *tensors: tensors, attributes),
    )


def sparse_probe(name: str, size: tuple[int, int]) -> Workload:
    """A few points read from one constant picture, which the whole batch shares."""

    def inputs() -> Inputs:
        picture = torch.rand(1, 2, *size, dtype=torch.float64).expand(100, -1, -1, -1)
        return picture, torch.rand(100, 13, 13, 2, dtype=torch.float64) * 2 - 1

    def call(lib: Any, picture: Tensor, grid: Tensor) -> Tensor:
        return lib.grid_sample(picture, grid, "bilinear", "border", True)

    return Workload(f"grid_sample/{name}", inputs, call, is_sparse=True).trained(1)


def eikonal(name: str, channels: int, side: int, points: int) -> Workload:
    """A penalty on the slope of a tri-plane field: its gradient is a second derivative."""

    def inputs() -> Inputs:
        return torch.randn(3, channels, side, side), torch.rand(3, 1, points, 2) * 1.96 - 0.98

    def call(lib: Any, planes: Tensor, grid: Tensor) -> Tensor:
        grid = grid.detach().requires_grad_()
        values = lib.grid_sample(planes, grid, "bilinear", "border", True)
        return torch.autograd.grad(values.square().sum(), grid, create_graph=True)[0]

    return Workload(f"grid_sample/{name}", inputs, call, wrt=(0,))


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


def random_call(draw: random.Random) -> Workload:
    rank, channels, images = (
        draw.choice([2, 2, 3]),
        draw.choice([*range(1, 18), 3, 3, 24, 32, 64]),
        draw.choice([1, 1, 2, 8]),
    )
    mode = draw.choice(["bilinear", "bilinear", "nearest", "bicubic"][: 6 - rank])
    padding, corners = draw.choice(["zeros", "border", "reflection"]), draw.random() < 0.5
    kind = draw.choice(["smooth", "turned", "shrinking", "scattered"])
    side = round(log_uniform(draw, 100, min(300_000, 2_000_000 // (channels * images))) ** (1 / rank))
    size, extent = (side,) * rank, (side * (2 if kind == "shrinking" else 1),) * rank

    def inputs() -> Inputs:
        grid = flow(images, size, 3) if kind != "scattered" else torch.rand(images, *size, rank) * 2 - 1
        if kind == "turned":
            grid = grid @ torch.linalg.qr(torch.randn(rank, rank)).Q
        return torch.randn(images, channels, *extent), grid

    name = f"grid_sample/{'x'.join(map(str, (images, channels, *extent)))}-{kind}-{mode}-{padding}"
    row = Workload(name, inputs, lambda lib, x, grid: lib.grid_sample(x, grid, mode, padding, corners))
    return in_any_form(draw, row).trained(*draw.choice([(0, 1), (0, 1), (0,), (1,)]))


photos = warp("photos", (8, 3, 256, 256))
features = warp("one-feature-map", (1, 64, 192, 320), padding="border")
volume = warp("volume", (1, 2, 96, 112, 96))

SUITE = Suite(
    [
        photos,
        photos.trained(0, 1),
        photos.channels_last(),
        features,
        features.trained(0, 1),
        warp("bicubic", (4, 3, 256, 256), "bicubic", "reflection"),
        volume,
        volume.trained(0, 1),
        sparse_probe("probe-1000x1200", (1000, 1200)),
        sparse_probe("probe-30x40", (30, 40)),
        eikonal("eikonal-second-order", 32, 128, 32768),
    ],
    with_backward(warp_shapes(), 0, 1),
    random_call,
    [
        Series(lambda n: warp("channels", (1, n, 96, 96)), CHANNELS),
        Series(lambda n: warp("channels", (1, n, 96, 96)).trained(0, 1), CHANNELS),
        Series(lambda n: warp("points", (1, 64, 96, 96), points=(n, 16)), COUNTS),
        Series(lambda n: warp("points", (1, 64, 96, 96), points=(n, 16)).trained(0, 1), COUNTS),
    ],
    [
        lambda n: warp("images", (8 * n, 3, 256, 256)).trained(0, 1),
        lambda n: warp("area", (1, 64, 192 * n, 320)).trained(0, 1),
        lambda n: warp("depth", (1, 2, 96 * n, 112, 96)).trained(0, 1),
    ],
    share_of_random_calls=8,
)
