"""Models that are exported to ONNX without and with accelerate(), in runtimes that know nothing of foveal."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from measure import agrees, milliseconds, progress
from models import inference
from peers import ENGINE_TITLES, ENGINES
from torch import Tensor, nn
from torchvision.models import detection, optical_flow

import foveal


class Exported(nn.Module):
    """A model with one input and one result."""

    def __init__(
        self, model: Any, call: Callable[[Any, Tensor], Tensor], example: Tensor, dynamo: bool = False
    ) -> None:
        super().__init__()
        self.model, self.call, self.example, self.dynamo = model, call, example, dynamo
        inference(self, example)

    def forward(self, images: Tensor) -> Tensor:
        return self.call(self.model, images)

    def file(self) -> bytes:
        options: dict[str, Any] = {"input_names": ["images"], "opset_version": 20, "external_data": False}
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            torch.onnx.export(self, (self.example,), file.name, dynamo=self.dynamo, verbose=False, **options)
            return Path(file.name).read_bytes()


def rcnn(make: Callable[..., nn.Module], detections: int) -> Exported:
    model = make(weights_backbone=None, min_size=400, box_score_thresh=0.015, box_detections_per_img=detections)
    return Exported(model, lambda model, images: model([images[0]])[0]["scores"], torch.rand(1, 3, 400, 600))


def raft() -> Exported:
    frames = torch.rand(2, 3, 384, 512)
    return Exported(optical_flow.raft_small(), lambda model, pair: model(pair[:1], pair[1:])[-1], frames)


def deformable_detr() -> Exported:
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
    model = transformers.DeformableDetrModel(transformers.DeformableDetrConfig(backbone_config=backbone))
    return Exported(
        model, lambda model, images: model(images).last_hidden_state, torch.rand(1, 3, 400, 600), dynamo=True
    )


ROWS: dict[str, Callable[[], Exported]] = {
    "MobileNet Faster R-CNN": lambda: rcnn(detection.fasterrcnn_mobilenet_v3_large_fpn, 100),
    "Mask R-CNN": lambda: rcnn(detection.maskrcnn_resnet50_fpn, 20),
    "RAFT small": raft,
    "Deformable DETR": deformable_detr,
}


def gain(engine: str, files: dict[str, bytes], example: Tensor) -> str:
    runs = {way: ENGINES[engine](file, {"images": example.numpy()}) for way, file in files.items()}
    if not agrees(torch.tensor(runs["fast"]()), torch.tensor(runs["plain"]()), 2e-3):
        raise SystemExit(f"In {engine}, the two files disagree")
    times = milliseconds(runs)
    return f"{times['plain']:.0f} | {times['plain'] / times['fast']:.2f}x"


@torch.no_grad()
def print_table() -> None:
    print("| ONNX file |", *(f"{ENGINE_TITLES[engine]}: plain, ms | Gain |" for engine in ENGINES))
    print("|---|" + "--:|--:|" * len(ENGINES))
    for name in progress(list(ROWS)):
        torch.manual_seed(0)
        model = ROWS[name]()
        files = {"plain": model.file()}
        with foveal.accelerate():
            files["fast"] = model.file()
        print(f"| {name} |", *(f"{gain(engine, files, model.example)} |" for engine in ENGINES), flush=True)
