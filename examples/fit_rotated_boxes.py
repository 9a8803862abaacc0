"""Fits rotated boxes to their targets by descending the IoU, and draws the way there."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from torch import Tensor

import foveal

STEPS = 300
STYLES = {"start": "#9a9a9a", "on the way": "#9ec5e8", "fitted": "#1f6fb2", "target": "#e8892b"}


def random_scene() -> tuple[Tensor, Tensor]:
    """Eight targets as (cx, cy, width, height, degrees), and a rough guess at each."""
    centres = torch.cartesian_prod(torch.arange(4.0), torch.arange(2.0)) * 100 + 50
    shapes = torch.rand(8, 3) * torch.tensor([35, 15, 180]) + torch.tensor([45, 15, 0])
    targets = torch.cat([centres, shapes], 1)
    return targets, targets + (2 * torch.rand(8, 5) - 1) * torch.tensor([16, 16, 20, 8, 40])


def fit(guesses: Tensor, targets: Tensor) -> list[Tensor]:
    """The boxes after each step."""
    boxes, path = guesses.clone().requires_grad_(), [guesses]
    optimizer = torch.optim.Adam([boxes], lr=1.0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (1 - foveal.box_iou(boxes, targets, "cxcywhr", paired=True)).sum().backward()
        optimizer.step()
        schedule.step()
        path.append(boxes.detach().clone())
    return path


def draw(path: list[Tensor], targets: Tensor, overlaps: Tensor, output: Path) -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    scene, curves = figure.subplots(1, 2, width_ratios=[2, 1])
    layers = {"target": targets, "on the way": torch.cat(path[4:30:4]), "start": path[0], "fitted": path[-1]}
    for name, boxes in layers.items():
        for x, y, width, height, degrees in boxes.tolist():
            corner = x - width / 2, y - height / 2
            style = {"color": STYLES[name], "fill": name == "target", "alpha": 0.5 if name == "target" else 1}
            # Matplotlib turns from x towards y, which points down here.
            scene.add_patch(Rectangle(corner, width, height, angle=-degrees, rotation_point="center", **style))
    scene.set(xlim=(0, 400), ylim=(200, 0), aspect="equal", title="Rotated boxes, fitted by their IoU alone")
    handles = [Line2D([], [], color=colour, label=name) for name, colour in STYLES.items()]
    figure.legend(handles=handles, loc="outside lower left", ncols=4, frameon=False)
    curves.plot(overlaps, color=STYLES["fitted"], linewidth=0.8)
    curves.set(xlabel="step", ylim=(0, 1.02), title="IoU with the target")
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("out/fit_rotated_boxes.png"))
    output = parser.parse_args().output
    torch.manual_seed(0)
    targets, guesses = random_scene()
    path = fit(guesses, targets)
    overlaps = foveal.box_iou(torch.stack(path), targets, "cxcywhr", paired=True)
    print(f"Mean IoU before: {overlaps[0].mean():.3f}, after: {overlaps[-1].mean():.3f}")
    draw(path, targets, overlaps, output)
    print(f"Drew {output}")


if __name__ == "__main__":
    main()
