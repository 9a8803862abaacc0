"""Runs a trained DETR on a photo, and fine-tunes it for a few steps with and without accelerate().

It downloads facebook/detr-resnet-50 from the Hugging Face hub, and needs timm. The objects that it learns are
its own detections.
"""

import argparse
import contextlib
import copy
import statistics
import time
from pathlib import Path
from typing import Any

import PIL.Image
import skimage.data
import torch
from transformers import AutoImageProcessor, DetrForObjectDetection

import foveal

CONFIDENT = 0.7


def fine_tune(model: Any, inputs: dict[str, Any], steps: int) -> Any:
    """Yields each step's loss and time."""
    optimizer = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], lr=1e-6)
    for step in range(steps):
        torch.manual_seed(step)  # for the same dropout in both runs
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        yield loss.item(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, a cup of coffee")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()

    photo = PIL.Image.open(options.photo).convert("RGB") if options.photo else skimage.data.coffee()
    processor = AutoImageProcessor.from_pretrained(options.model, size={"shortest_edge": 480, "longest_edge": 800})
    model = DetrForObjectDetection.from_pretrained(options.model, auxiliary_loss=True)
    inputs = dict(processor(images=photo, return_tensors="pt"))
    with torch.no_grad():
        outputs = model(**inputs)
    scores, classes = outputs.logits[0].softmax(-1)[:, :-1].max(-1)
    is_found = scores >= min(CONFIDENT, scores.max())
    print("Found:", ", ".join(model.config.id2label[own] for own in classes[is_found].tolist()))
    inputs["labels"] = [{"class_labels": classes[is_found], "boxes": outputs.pred_boxes[0, is_found]}]

    # The two runs take turns to go first, so that a busy machine slows both alike.
    runs = [fine_tune(copy.deepcopy(model).train(), inputs, options.steps) for _ in range(2)]
    times: list[list[float]] = [[], []]
    print("step   loss: plain, accelerated   seconds: plain, accelerated")
    for step in range(options.steps):
        losses = [0.0, 0.0]
        for is_accelerated in (0, 1) if step % 2 else (1, 0):
            with foveal.accelerate() if is_accelerated else contextlib.nullcontext():
                losses[is_accelerated], seconds = next(runs[is_accelerated])
            times[is_accelerated].append(seconds)
        print(f"{step:4}{losses[0]:14.5f}{losses[1]:13.5f}{times[0][-1]:17.2f}{times[1][-1]:13.2f}")
    gain = statistics.median(times[0]) / statistics.median(times[1])
    print(
        f"Gain: {gain:.2f}x. DETR spends nearly all its time in convolutions and attention, which foveal leaves alone."
    )
    print("In the last step:", foveal.report(), sep="\n")


if __name__ == "__main__":
    main()
