"""Finds a patch in a photo, to a fraction of a pixel.

Thousands of candidate boxes are cropped with roi_align, scored against the patch and thinned with nms. The best are
then refined by gradient descent on their corners, for which torchvision has no gradient.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage.data
import torch
import torchvision.ops
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

import foveal

COARSE, FINE = 12, 48  # the side of the crops, while searching and while refining
FINALISTS = 8


def as_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].contiguous() / 255


def crop(photo: Tensor, boxes: Tensor, side: int) -> Tensor:
    return foveal.roi_align(photo, [boxes], side, aligned=True)


def similarity(crops: Tensor, patch: Tensor) -> Tensor:
    """Normalised cross-correlation, which ignores brightness and contrast."""
    crops, patch = (x.flatten(1) - x.flatten(1).mean(1, keepdim=True) for x in (crops, patch))
    return torch.cosine_similarity(crops, patch)


def candidates(photo: Tensor, aspect: float) -> Tensor:
    """Boxes of the patch's shape, from a tenth to a half of the photo's size."""
    height, width = photo.shape[2:]
    boxes = []
    for box_height in (min(height, width / aspect) * torch.logspace(-1, -0.3, 8)).tolist():
        size = torch.tensor([box_height * aspect, box_height])
        lefts = torch.arange(0, width - float(size[0]), float(size[0]) / 6)
        tops = torch.arange(0, height - box_height, box_height / 6)
        corners = torch.cartesian_prod(lefts, tops)
        boxes.append(torch.cat([corners, corners + size], dim=1))
    return torch.cat(boxes)


def refine(photo: Tensor, boxes: Tensor, patch: Tensor, steps: int = 200) -> Tensor:
    """The box that matches best after all have descended."""
    boxes = boxes.clone().requires_grad_()
    optimizer = torch.optim.Adam([boxes], lr=min(photo.shape[2:]) / 400)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = similarity(crop(photo, boxes, FINE), patch)
        (-scores.sum()).backward()
        optimizer.step()
        schedule.step()
    return boxes.detach()[scores.argmax()]


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    fast, slow = milliseconds(ours), milliseconds(theirs)
    print(f"{name:10} foveal {fast:7.1f} ms   torchvision {slow:7.1f} ms   {slow / fast:.0f}x")


def panel(image: Image.Image, title: str, boxes: Tensor, truth: Tensor | None) -> Image.Image:
    """The photo with the boxes, the best first, and the true box in green."""
    zoom = 640 / max(image.size)
    picture = image.resize((round(image.width * zoom), round(image.height * zoom)))
    pen = ImageDraw.Draw(picture)
    if truth is not None:
        pen.rectangle((truth * zoom + torch.tensor([-2, -2, 2, 2])).tolist(), outline="lime", width=6)
    for rank, box in reversed(list(enumerate(boxes * zoom))):
        corners = box.view(2, 2).sort(dim=0).values.flatten().tolist()
        pen.rectangle(corners, outline="white" if rank else "red", width=1 if rank else 2)
    pen.text((8, 6), title, fill="white", font_size=22, stroke_width=2, stroke_fill="black")
    return picture


def legend(patch: Tensor, aspect: float, height: int, has_truth: bool) -> Image.Image:
    """The patch that is looked for, and what the boxes' colours mean."""
    picture = Image.new("RGB", (220, max(height, 380)), "dimgray")
    pixels = Image.fromarray((255 * patch[0].clamp(0, 1)).byte().permute(1, 2, 0).numpy())
    sides = 196 * min(aspect, 1), 196 / max(aspect, 1)
    picture.paste(pixels.resize((max(round(sides[0]), 1), max(round(sides[1]), 1)), Image.Resampling.NEAREST), (12, 40))
    pen = ImageDraw.Draw(picture)
    pen.text((12, 6), "the patch to find", fill="white", font_size=22)
    meanings = {"red": "the best match", "white": "other finalists"} | ({"lime": "its true place"} if has_truth else {})
    for line, (colour, meaning) in enumerate(meanings.items()):
        top = 264 + 36 * line
        pen.rectangle((12, top, 40, top + 22), outline=colour, width=3)
        pen.text((52, top), meaning, fill="white", font_size=19)
    return picture


def load(path: Path) -> Image.Image:
    try:
        return ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except OSError as error:
        raise SystemExit(f"Cannot read {path} as an image: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: NASA's portrait of Eileen Collins")
    parser.add_argument("--patch", type=Path, help="default: a noisy, dimmed piece of the photo")
    parser.add_argument("--output", type=Path, default=Path("out/find_patch.png"))
    arguments = parser.parse_args()

    image = load(arguments.photo) if arguments.photo else Image.fromarray(skimage.data.astronaut())
    image.thumbnail((1024, 1024))
    photo = as_tensor(image)
    truth = None
    if arguments.patch:
        given = load(arguments.patch)
        aspect, patch = given.width / given.height, as_tensor(given.resize((FINE, FINE), Image.Resampling.BOX))
    else:
        torch.manual_seed(0)
        truth = torch.tensor([0.334, 0.143, 0.549, 0.358]) * torch.tensor(image.size).repeat(2)
        aspect, patch = image.width / image.height, crop(photo, truth[None], FINE)
        patch = 0.7 * patch + 0.03 * torch.randn_like(patch)

    boxes = candidates(photo, aspect)
    scores = similarity(crop(photo, boxes, COARSE), torch.nn.functional.avg_pool2d(patch, FINE // COARSE))
    finalists = boxes[foveal.nms(boxes, scores, 0.4, max_output=FINALISTS)]
    found = refine(photo, finalists, patch)

    print(f"{len(boxes)} candidates in {image.width}x{image.height} pixels; found", found.numpy().round(2))
    if truth is not None:
        print(f"Largest corner error before refining: {(finalists[0] - truth).abs().max():.2f} pixels")
        print(f"Largest corner error after refining:  {(found - truth).abs().max():.2f} pixels")
    compare(
        "roi_align",
        lambda: crop(photo, boxes, COARSE),
        lambda: torchvision.ops.roi_align(photo, [boxes], COARSE, aligned=True),
    )
    compare("nms", lambda: foveal.nms(boxes, scores, 0.4), lambda: torchvision.ops.nms(boxes, scores, 0.4))

    before, after = panel(image, "searched", finalists, truth), panel(image, "refined", found[None], truth)
    key = legend(patch, aspect, before.height, truth is not None)
    sheet = Image.new("RGB", (key.width + 2 * before.width + 16, key.height), "white")
    sheet.paste(key)
    sheet.paste(before, (key.width + 8, 0))
    sheet.paste(after, (key.width + before.width + 16, 0))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(arguments.output)
    print(f"Drew {arguments.output}")


if __name__ == "__main__":
    main()
