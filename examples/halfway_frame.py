"""Draws the frame halfway between two photos: correlation finds the flow, and splatting moves both along half of it.

By default the photos are Middlebury's 2014 motorcycle scene (Scharstein et al.), from scikit-image.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

import foveal

WIDTH, RADIUS = 480, 3


def pixel_places(like: Tensor) -> Tensor:
    columns, rows = torch.arange(float(like.size(3))), torch.arange(float(like.size(2)))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))[None]


def patches(photo: Tensor) -> Tensor:
    """Each pixel's neighbourhood as a unit vector, so that a dot product measures likeness."""
    around = functional.unfold(functional.pad(photo, [2] * 4, "replicate"), 5).unflatten(2, photo.shape[2:])
    return functional.normalize(around - around.mean(1, keepdim=True), eps=0.05)


def find_flow(first: Tensor, second: Tensor) -> Tensor:
    """From coarse to fine. Each level looks around where the last one pointed."""
    flow = torch.zeros(1, 2, 1, 1)
    steps = (pixel_places(torch.empty(1, 1, 2 * RADIUS + 1, 2 * RADIUS + 1)) - RADIUS).flatten(2)[0]
    for shrink in (16, 8, 4, 2, 1):
        own, other = (patches(functional.avg_pool2d(photo, shrink)) for photo in (first, second))
        flow = 2 * functional.interpolate(flow, own.shape[2:], mode="bilinear")
        likeness = foveal.correlation(own, other, RADIUS, pixel_places(own) + flow).flatten(1, 2)
        likeness = functional.avg_pool2d(likeness, 5, 1, 2, count_include_pad=False)
        flow = flow + torch.einsum("ak,nkyx->nayx", steps, (40 * likeness).softmax(1))
        nearby = functional.unfold(functional.pad(flow, [2] * 4, "replicate"), 5)
        flow = nearby.view(1, 2, 25, *flow.shape[2:]).median(2).values
    return flow


def mismatch(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    return (foveal.flow_warp(second, flow, padding_mode="border") - first).abs().mean(1, keepdim=True)


def halfway(first: Tensor, second: Tensor, flows: list[Tensor]) -> Tensor:
    """Where several pixels land together, those that match the other photo win. Each photo fills the other's holes."""
    sums = torch.zeros(())
    for (own, other), flow in zip([(first, second), (second, first)], flows, strict=True):
        weight = (-20 * mismatch(own, other, flow)).exp()
        sums = sums + foveal.splat(torch.cat([own * weight, weight], 1), flow / 2)
    return (sums[:, :3] + 1e-6 * (first + second) / 2) / (sums[:, 3:] + 1e-6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, nargs=2)
    parser.add_argument("--output", type=Path, default=Path("out/halfway_frame.png"))
    arguments = parser.parse_args()

    if arguments.photos:
        photos = [Image.open(path).convert("RGB") for path in arguments.photos]
    else:
        photos = [Image.fromarray(view) for view in skimage.data.stereo_motorcycle()[:2]]
    size = WIDTH, max(round(WIDTH * photos[0].height / photos[0].width / 16), 1) * 16
    first, second = (torch.tensor(np.array(photo.resize(size))).permute(2, 0, 1)[None] / 255 for photo in photos)
    flows = [find_flow(first, second), find_flow(second, first)]
    print(f"Mean difference before: {(first - second).abs().mean():.3f}")
    print(f"Mean difference after warping along the flow: {mismatch(first, second, flows[0]).mean():.3f}")

    panels = {"first": first, "second": second, "their mean": (first + second) / 2}
    panels["halfway"] = halfway(first, second, flows)
    sheet = Image.new("RGB", (2 * size[0], 2 * size[1]))
    for index, (title, panel) in enumerate(panels.items()):
        left, top = index % 2 * size[0], index // 2 * size[1]
        sheet.paste(Image.fromarray((panel[0].clamp(0, 1) * 255).byte().permute(1, 2, 0).numpy()), (left, top))
        ImageDraw.Draw(sheet).text((left + 6, top + 4), title, font_size=16, stroke_width=2, stroke_fill="black")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(arguments.output)
    print(f"Drew {arguments.output}")


if __name__ == "__main__":
    main()
