"""Registers the two views of a stereo pair, with a penalty whose gradient is a second derivative of grid_sample.

The displacement is a small neural field: a coarse grid of vectors, read with bicubic grid_sample. The penalty is on its
slope at random points. The images are Middlebury's 2014 motorcycle scene (Scharstein et al.), from scikit-image.
"""

import argparse
from pathlib import Path

import skimage.data
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

import foveal

SIZE = (200, 296)


def pixel_centres(height: int, width: int) -> Tensor:
    return functional.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False)


def displacement(field: Tensor, points: Tensor) -> Tensor:
    return foveal.grid_sample(field, points, "bicubic", "border").permute(0, 2, 3, 1)


def warp(image: Tensor, field: Tensor) -> Tensor:
    points = pixel_centres(*image.shape[2:])
    return foveal.grid_sample(image, points + displacement(field, points), padding_mode="border")


def roughness(field: Tensor) -> Tensor:
    points = (torch.rand(1, 1, 4096, 2) * 2 - 1).requires_grad_()
    components = displacement(field, points).sum(dim=(0, 1, 2))
    slopes = [torch.autograd.grad(component, points, create_graph=True)[0] for component in components]
    return torch.cat(slopes, dim=-1).square().sum(dim=-1).add(1e-4).sqrt().mean()


def register(moving: Tensor, fixed: Tensor) -> Tensor:
    """From coarse to fine, so that large motions are found first."""
    field = torch.zeros(1, 2, 2, 3)
    for shrink in (8, 4, 2, 1):
        source, target = functional.avg_pool2d(moving, shrink), functional.avg_pool2d(fixed, shrink)
        field = functional.interpolate(field.detach(), (48 // shrink, 72 // shrink), mode="bilinear").requires_grad_()
        optimizer = torch.optim.Adam([field], lr=1e-3 * shrink)
        for _ in range(80):
            optimizer.zero_grad()
            ((warp(source, field) - target).abs().mean() + 0.03 * roughness(field)).backward()
            optimizer.step()
    return field.detach()


def draw(panels: dict[str, Tensor], path: Path) -> None:
    strip = torch.cat([panel[0].expand(3, -1, -1) for panel in panels.values()], dim=2)
    sheet = Image.fromarray((strip.clamp(0, 1) * 255).byte().permute(1, 2, 0).numpy())
    for index, title in enumerate(panels):
        ImageDraw.Draw(sheet).text((index * SIZE[1] + 6, 4), title, font_size=16, stroke_width=2, stroke_fill="black")
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("out/register_images.png"))
    output = parser.parse_args().output

    torch.manual_seed(0)
    views = torch.stack([torch.from_numpy(view) for view in skimage.data.stereo_motorcycle()[:2]])
    fixed, moving = functional.interpolate(views.permute(0, 3, 1, 2) / 255, SIZE, mode="area").split(1)
    field = register(moving, fixed)
    moved = warp(moving, field)

    print(f"Mean difference before: {(moving - fixed).abs().mean():.3f}")
    print(f"Mean difference after:  {(moved - fixed).abs().mean():.3f}")
    shift = displacement(field, pixel_centres(*SIZE)).norm(dim=-1)[None]
    draw({"before": (moving + fixed) / 2, "after": (moved + fixed) / 2, "displacement": shift / shift.max()}, output)
    print(f"Drew {output}")


if __name__ == "__main__":
    main()
