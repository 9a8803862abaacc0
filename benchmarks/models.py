"""Other libraries' models, unmodified and with random weights, without and with accelerate()."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from inputs import boxes
from measure import milliseconds, progress
from torch import Tensor, nn
from torchvision import models
from torchvision.transforms import v2

import foveal

Work = Callable[[], Any]
ROWS: dict[str, Callable[[], Work]] = {}


def row(name: str) -> Callable[[Callable[[], Work]], Callable[[], Work]]:
    return lambda make: ROWS.setdefault(name, make)


def inference(model: Any, image: Tensor) -> Work:
    """A fresh DETR samples at fixed places, and fresh batch norms let the signal die. So both are stirred first."""
    for name, parameter in model.named_parameters():
        if "sampling_offsets.weight" in name:
            nn.init.normal_(parameter, std=0.02)
    norms = [module for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
    model(image)
    model.eval()
    return lambda: model(image)


@row("torchvision: MobileNet Faster R-CNN, a training step")
def faster_rcnn() -> Work:
    model = models.detection.fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, min_size=480, max_size=480)
    images = list(torch.rand(2, 3, 480, 480))
    targets = [{"boxes": boxes(8, 40, 300, (480, 480)), "labels": torch.randint(1, 91, (8,))} for _ in images]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    @torch.enable_grad()
    def train() -> None:
        optimizer.zero_grad()
        torch.stack([*model(images, targets).values()]).sum().backward()
        optimizer.step()

    return train


@row("torchvision: Mask R-CNN")
def mask_rcnn() -> Work:
    options = {"min_size": 400, "box_score_thresh": 0, "box_detections_per_img": 20}
    model = models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, **options)
    return inference(model, torch.rand(1, 3, 400, 600))


@row("torchvision: RAFT small")
def raft() -> Work:
    model, frames = models.optical_flow.raft_small().eval(), torch.rand(2, 1, 3, 440, 1024)
    return lambda: model(*frames)


@row("torchvision: `RandomAffine` on a uint8 photo")
def random_affine() -> Work:
    photo = torch.randint(256, (3, 640, 640), dtype=torch.uint8)
    transform = v2.RandomAffine(15, scale=(0.8, 1.2), interpolation=v2.InterpolationMode.BILINEAR)
    return lambda: transform(photo)


@row("torchvision: ResNet-50")
def resnet() -> Work:
    return inference(models.resnet50(), torch.rand(1, 3, 224, 224))


@row("transformers: Deformable DETR")
def deformable_detr() -> Work:
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
    model = transformers.DeformableDetrModel(transformers.DeformableDetrConfig(backbone_config=backbone))
    return inference(model, torch.rand(1, 3, 400, 600))


@row("transformers: Mask2Former")
def mask2former() -> Work:
    import transformers

    return inference(transformers.Mask2FormerModel(transformers.Mask2FormerConfig()), torch.rand(1, 3, 384, 384))


@row("transformers: RT-DETRv2")
def rt_detr() -> Work:
    import transformers

    model = transformers.RTDetrV2Model(transformers.RTDetrV2Config(freeze_backbone_batch_norms=False))
    return inference(model, torch.rand(1, 3, 480, 480))


def yolo(name: str, candidates: int) -> Work:
    """With the threshold that lets so many boxes reach the suppression."""
    from ultralytics.nn.tasks import DetectionModel, OBBModel
    from ultralytics.utils.nms import non_max_suppression

    is_oriented = "obb" in name
    model = (OBBModel if is_oriented else DetectionModel)(name, nc=15, verbose=False)
    infer = inference(model, torch.rand(1, 3, 640, 640))
    threshold = float(infer()[0][0, 4:19].amax(0).topk(candidates).values[-1])
    return lambda: non_max_suppression(infer(), threshold, 0.7, nc=15, rotated=is_oriented, max_time_img=60)


row("Ultralytics: YOLO11n-OBB, 3,000 candidates")(lambda: yolo("yolo11n-obb.yaml", 3000))
row("Ultralytics: YOLO11n, 300 candidates")(lambda: yolo("yolo11n.yaml", 300))


@row("kornia: `RandomPerspective`")
def random_perspective() -> Work:
    import kornia

    images, transform = torch.rand(4, 3, 480, 640), kornia.augmentation.RandomPerspective(p=1)
    return lambda: transform(images)


def accelerated_milliseconds(work: Work, count: int) -> dict[str, float]:
    turns = []
    for _ in range(count):
        turns.append(milliseconds({"plain": work}, rounds=1))
        with foveal.accelerate():
            turns[-1] |= milliseconds({"fast": work}, rounds=1)
    return {way: min(turn[way] for turn in turns) for way in turns[0]}


@torch.no_grad()
def print_table(title: str, rows: dict[str, Callable[[], Work]], turns: int = 5) -> None:
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", YOLO_OFFLINE="true")
    os.environ.update(YOLO_CONFIG_DIR=tempfile.gettempdir(), YOLO_VERBOSE="false")
    print(f"| {title} | Plain, ms | Accelerated, ms | Gain |\n|---|--:|--:|--:|")
    for name in progress(list(rows)):
        torch.manual_seed(0)
        times = accelerated_milliseconds(rows[name](), turns)
        plain, fast = (f"{time:.{0 if time >= 10 else 1}f}" for time in times.values())
        print(f"| {name} | {plain} | {fast} | {times['plain'] / times['fast']:.1f}x |", flush=True)
