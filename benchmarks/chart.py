"""The README's chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

FILE = Path(__file__).resolve().parents[1] / "docs" / "speedups.svg"

# One row of the table for each operator, and how the chart calls it.
SHOWN = {
    "roi_align/box-head": "roi_align",
    "multi_scale_roi_align/box-head": "MultiScaleRoIAlign",
    "roi_pool/fast-rcnn": "roi_pool",
    "ps_roi_align/light-head": "ps_roi_align",
    "ps_roi_pool/r-fcn": "ps_roi_pool",
    "nms/yolo-8k": "nms, 8,400 boxes",
    "box_iou/rotated-crowd": "box_iou, rotated",
    "roi_align_rotated/box-head": "roi_align_rotated",
    "paste_masks/bool": "paste_masks",
    "deform_conv2d/resnet-stage": "deform_conv2d",
    "deform_attn/encoder": "deform_attn",
    "deform_conv3d/encoder": "deform_conv3d",
    "correlation/pwc-net": "correlation",
    "splat/frames": "splat",
    "warp/uint8-1080p": "warp, uint8",
    "grid_sample/volume": "grid_sample, volume",
    "grid_sample/photos": "grid_sample, photos",
}
PASSES = {"": ("forward", "#1f6fb2"), "+backward": ("forward and backward", "#e8892b")}


def draw(speedups: Mapping[str, float], machine: str, file: Path = FILE) -> None:
    figure = Figure(figsize=(8.5, 5.4), layout="constrained")
    axes = figure.subplots()
    for side, (suffix, (label, colour)) in zip((-0.2, 0.2), PASSES.items(), strict=True):
        bars = {place + side: speedups[row + suffix] for place, row in enumerate(SHOWN) if row + suffix in speedups}
        drawn = axes.barh(list(bars), list(bars.values()), 0.4, color=colour, label=label)
        axes.bar_label(drawn, [f"{ratio:.{0 if ratio >= 10 else 1}f}x" for ratio in bars.values()], padding=2, size=8)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_yticks(range(len(SHOWN)), list(SHOWN.values()))
    axes.set_ylim(len(SHOWN) - 0.5, -0.5)
    axes.set_title("Times as fast as torchvision and PyTorch", loc="left", weight="bold")
    axes.set_xlabel(machine, size=7)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "foveal"}):
        figure.savefig(file, metadata={"Date": None})
