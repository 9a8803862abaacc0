"""Other libraries' resampling, unmodified, on made-up scans and logits. models.py times it on one thread."""

from collections.abc import Callable
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.ndimage
import torch
from inputs import boxes
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision import io
from torchvision.transforms import v2

Work = Callable[[], Any]


def blobs(channels: int, *shape: int) -> Tensor:
    coarse = torch.randn(1, channels, *[6] * len(shape))
    return functional.interpolate(coarse, shape, mode="bilinear" if len(shape) == 2 else "trilinear")[0]


def scan(*shape: int) -> tuple[Tensor, Tensor]:
    """An image, and a map of twelve labels."""
    labels = blobs(12, *shape).argmax(0, keepdim=True).short()
    return labels / 4 + 0.2 * torch.randn(shape), labels


def nnunet_preprocessing() -> Work:
    from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape as resample

    (image, labels), change = scan(80, 128, 128), ((112, 144, 144), (1.4, 1.125, 1.125), (1, 1, 1))
    return lambda: (resample(image.numpy(), *change, False, 3), resample(labels.numpy(), *change, True, 1))


def nnunet_augmentation() -> Work:
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform

    (image, labels), transform = scan(160, 160, 160), SpatialTransform([112] * 3, 0, False, p_rotation=1, rotation=0.3)
    return lambda: transform(image=image, segmentation=labels)


def in_monai(name: str, **options: Any) -> Work:
    vars(torch.jit).setdefault("interface", lambda cls: cls)  # MONAI 1.6 imports it, and torch 2.16 has none.
    import monai

    affine = torch.diag(torch.tensor([0.9, 0.9, 2, 1]))
    data = {key: monai.data.MetaTensor(x.float(), affine) for key, x in zip("xy", scan(160, 160, 80), strict=True)}
    transform = getattr(monai.transforms, name)(["x", "y"], mode=["bilinear", "nearest"], **options)
    return lambda: transform(data)


def in_scipy(name: str, shape: tuple[int, ...], argument: float) -> Work:
    array = np.random.default_rng(0).random(shape, np.float32)
    return lambda: getattr(scipy.ndimage, name)(array, argument)


def photo_loader(as_tensor: bool) -> Work:
    """A whole loader, of which the warp is one step."""
    photo = (blobs(3, 640, 640) * 50 + 128 + 6 * torch.randn(3, 640, 640)).clamp(0, 255).byte()
    file = io.encode_jpeg(photo)
    turn = v2.RandomAffine(15, scale=(0.8, 1.2), interpolation=v2.InterpolationMode.BILINEAR)
    steps = [v2.ToImage(), turn, v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3)])
    return lambda: transform(io.decode_jpeg(file) if as_tensor else Image.open(BytesIO(file.numpy())))


def yolo_masks() -> Work:
    from ultralytics.utils.ops import process_mask

    inputs = blobs(32, 160, 160), torch.randn(100, 32), boxes(100, 20, 250, (640, 640))
    return lambda: process_mask(*inputs, (640, 640), upsample=True)


def sam_masks() -> Work:
    import transformers

    processor, logits = transformers.SamImageProcessor(), blobs(24, 256, 256).unflatten(0, (8, 3))
    return lambda: processor.post_process_masks([logits], [(1080, 1920)], [(576, 1024)])


def semantic_map() -> Work:
    import transformers

    processor, outputs = transformers.SegformerImageProcessor(), SimpleNamespace(logits=blobs(150, 128, 128)[None])
    return lambda: processor.post_process_semantic_segmentation(outputs, [(512, 683)])


JOBS: dict[str, Callable[[], Work]] = {
    "nnU-Net: resampling a scan and its labels": nnunet_preprocessing,
    "nnU-Net: turning a patch and its labels": nnunet_augmentation,
    "MONAI: `Spacingd`": lambda: in_monai("Spacingd", pixdim=[1.1] * 3),
    "MONAI: `RandAffined`": lambda: in_monai("RandAffined", prob=1, rotate_range=[0.3] * 3),
    "MONAI: `Rand3DElasticd`": lambda: in_monai("Rand3DElasticd", sigma_range=(6, 6), magnitude_range=(90, 90), prob=1),
    "SciPy: `zoom` of a volume": lambda: in_scipy("zoom", (90, 90, 90), 1.4),
    "SciPy: `rotate` of a picture": lambda: in_scipy("rotate", (1000, 1000), 25),
    "torchvision: a loader of JPEGs with `RandomAffine`": lambda: photo_loader(as_tensor=True),
    "torchvision: the same from PIL images, made tensors first": lambda: photo_loader(as_tensor=False),
    "Ultralytics: 100 masks": yolo_masks,
    "transformers: 24 of SAM's masks": sam_masks,
    "transformers: a map of 150 classes": semantic_map,
}
