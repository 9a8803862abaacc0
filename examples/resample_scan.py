"""Resamples a scan and its labels to cubic voxels, with SciPy and with foveal, and draws a slice of each.

The scan is made up: ellipsoids in noise, with slices that are three times as thick as their pixels are wide.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.ndimage
import skimage.color
import torch
from PIL import Image, ImageDraw
from torch import Tensor

import foveal

SHAPE, SIZE, ORGANS = (48, 112, 112), (160, 128, 128), 8


def made_up_scan() -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    places = torch.stack(torch.meshgrid([torch.linspace(-1, 1, n) for n in SHAPE], indexing="ij"), -1)
    labels = torch.zeros(SHAPE, dtype=torch.int16)
    for organ in range(1, ORGANS + 1):
        centre, radii = (torch.rand(3) - 0.5) * torch.tensor([1.3, 0.2, 1.3]), 0.15 + 0.25 * torch.rand(3)
        labels[((places - centre) / radii).norm(dim=-1) < 1] = organ
    return labels / ORGANS + 0.04 * torch.randn(SHAPE), labels


def with_scipy(image: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """As nnU-Net does it: a spline for the image, and for the labels the best of their resized masks."""

    def zoom(volume: Tensor, order: int) -> Tensor:
        factors = np.divide(SIZE, SHAPE)
        return torch.from_numpy(
            scipy.ndimage.zoom(volume.numpy(), factors, order=order, mode="nearest", grid_mode=True)
        )

    return zoom(image, 3), torch.stack([zoom((labels == own).float(), 1) for own in range(ORGANS + 1)]).argmax(0)


def with_foveal(image: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return foveal.resize(image[None], SIZE, "spline")[0], foveal.resize(labels[None], SIZE, "label")[0]


def timed(name: str, resample: Callable[..., tuple[Tensor, Tensor]], *scan: Tensor) -> tuple[Tensor, Tensor]:
    start = time.perf_counter()
    resampled = resample(*scan)
    print(f"{name}: {1000 * (time.perf_counter() - start):.1f} ms")
    return resampled


def panel(title: str, image: Tensor, labels: Tensor) -> Image.Image:
    """A cut across the slices."""
    grey, organs = (volume[:, volume.size(1) // 2].numpy() for volume in (image.clamp(0, 1), labels))
    colours = skimage.color.label2rgb(organs, grey)
    picture = Image.fromarray((255 * colours).astype(np.uint8)).resize((384, 480), Image.Resampling.NEAREST)
    ImageDraw.Draw(picture).text((6, 4), title, font_size=16)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("out/resample_scan.png"))
    arguments = parser.parse_args()

    scan = made_up_scan()
    theirs, ours = timed("SciPy", with_scipy, *scan), timed("foveal", with_foveal, *scan)
    print(f"Largest difference in the image: {(theirs[0] - ours[0]).abs().max():.1e}")
    print(f"Share of labels that differ: {(theirs[1] != ours[1]).double().mean():.1e}")

    sheet = Image.new("RGB", (3 * 384, 480))
    for index, (title, volumes) in enumerate({"thick slices": scan, "SciPy": theirs, "foveal": ours}.items()):
        sheet.paste(panel(title, *volumes), (384 * index, 0))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(arguments.output)
    print(f"Drew {arguments.output}")


if __name__ == "__main__":
    main()
