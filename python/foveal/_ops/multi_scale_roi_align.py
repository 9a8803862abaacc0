"""roi_align over a feature pyramid."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from foveal import _torchvision_definitions
from foveal._arguments import _size_2_t, join_boxes, pair
from foveal._features import optional
from foveal._front import is_exporting, is_fx_tracing, public
from foveal._imports import after_import
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._boxes import (
    align_node,
    images_of,
    map_and_boxes,
    read_regions,
    widen,
    write_regions,
)
from foveal._ops.roi_align import roi_align, roi_align_to_onnx
from foveal._samples import SAMPLES, Sample
from foveal._vmap import register_vmap


def _nearest_power_of_two(numerator: int, denominator: int) -> float:
    """By comparisons alone, so that a compiled graph holds for all sizes with the same outcome."""
    up, down = 1, 1
    while 2 * (numerator * down) * (numerator * down) < denominator * denominator:
        down *= 2
    while numerator * numerator > 2 * (denominator * up) * (denominator * up):
        up *= 2
    return up / down


def _is_traced() -> bool:
    """Whether the module must stay as it is."""
    if torch.jit.is_scripting():  # noqa: SIM108, because TorchScript skips a branch but not an expression
        traced = False
    else:
        traced = is_exporting() or is_fx_tracing()
    return traced


@public("MultiScaleRoIAlign")
def _levels(x: dict[str, Tensor], featmap_names: list[str]) -> list[Tensor]:
    features: list[Tensor] = []
    for name, level in x.items():
        if name in featmap_names:
            features.append(level)
    if len(features) == 0:
        raise RuntimeError(f"MultiScaleRoIAlign: x must hold one of {featmap_names}, but holds {list(x.keys())}")
    return features


@public("MultiScaleRoIAlign")
def infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    if len(image_shapes) == 0:
        raise RuntimeError("MultiScaleRoIAlign: image_shapes must hold at least one image, but holds 0")
    height, width = image_shapes[0][0], image_shapes[0][1]
    for shape in image_shapes:
        height, width = max(height, shape[0]), max(width, shape[1])
    scales: list[float] = []
    for level in features:
        if level.dim() != 4 or level.size(2) < 1 or height < 1:
            raise RuntimeError(
                f"MultiScaleRoIAlign: the levels of x must be (N, C, H, W), and neither they nor image_shapes may be "
                f"empty, but a level has {list(level.shape)} for images of height {height}"
            )
        # Padding can double a short side, and hardly changes a long one. In a sum, the long one decides.
        scales.append(_nearest_power_of_two(level.size(2) + level.size(3), height + width))
    return scales


@public("MultiScaleRoIAlign", rois="boxes", features="x")
def _read(
    features: list[Tensor],
    boxes: list[Tensor],
    scales: list[float],
    output_size: tuple[int, int],
    sampling_ratio: int,
    canonical_scale: int,
    canonical_level: int,
) -> Tensor:
    rois = join_boxes("MultiScaleRoIAlign", boxes, features[0])
    return torch.ops.foveal.multi_scale_roi_align(
        features, rois, scales, output_size[0], output_size[1], sampling_ratio, canonical_scale, canonical_level
    )


@public("MultiScaleRoIAlign")
def _read_given_levels(
    features: list[Tensor],
    boxes: list[Tensor],
    levels: Tensor,
    scales: list[float],
    output_size: tuple[int, int],
    sampling_ratio: int,
) -> Tensor:
    rois = join_boxes("MultiScaleRoIAlign", boxes, features[0])
    result = features[0].new_zeros(len(rois), features[0].size(1), *output_size)
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        members = torch.where(levels == level)[0]
        result[members] = roi_align(maps, rois[members], output_size, scale, sampling_ratio).to(result.dtype)
    return result


def octaves_of(scales: list[float]) -> tuple[int, int]:
    return int(-math.log2(scales[0])), int(-math.log2(scales[-1]))


@dataclass(frozen=True)
class LevelMapper:
    """The rule by which the operator chooses a box's level, with torchvision's names for its numbers."""

    k_min: int
    k_max: int
    s0: int
    lvl0: int
    eps: float = 1e-6

    def __call__(self, boxlists: list[Tensor]) -> Tensor:
        boxes = torch.cat(boxlists)
        boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
        sides = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()
        return (self.lvl0 + (sides / self.s0).log2() + self.eps).floor().clamp(
            self.k_min, self.k_max
        ).long() - self.k_min


class MultiScaleRoIAlign(nn.Module):
    """Reads each box from the level of a feature pyramid that suits its size, in one fused operator.

    Args:
        featmap_names: The keys of the levels to use. They are taken in the features' order, from fine to coarse.
        output_size: The number of bins, as (height, width) or one number for both.
        sampling_ratio: As for :func:`roi_align`.
        canonical_scale: The side of a box that is read from ``canonical_level``.
        canonical_level: The level whose stride is two to this power.

    Example:
        >>> pyramid = {"fine": torch.rand(1, 8, 64, 64), "coarse": torch.rand(1, 8, 32, 32)}
        >>> pool = foveal.MultiScaleRoIAlign(["fine", "coarse"], output_size=7, sampling_ratio=2)
        >>> pool(pyramid, [torch.tensor([[10.0, 10, 90, 200]])], [(256, 256)]).shape
        torch.Size([1, 8, 7, 7])
    """

    scales: list[float] | None
    _own_mapper = None
    __jit_unused_properties__ = ["map_levels"]  # noqa: RUF012

    def __init__(
        self,
        featmap_names: list[str],
        output_size: _size_2_t,
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
    ) -> None:
        nn.Module.__init__(self)  # and not torchvision's, which may be its base by now
        self.featmap_names = featmap_names
        self.output_size = pair("MultiScaleRoIAlign", "output_size", output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = round(canonical_scale)
        self.canonical_level = canonical_level
        self.scales = None

    @property
    def map_levels(self) -> Callable[[list[Tensor]], Tensor] | None:
        """Gives each box's level, once the scales are known. Outside TorchScript, another function may be assigned."""
        if self._own_mapper is not None or self.scales is None:
            return self._own_mapper
        return LevelMapper(*octaves_of(self.scales), self.canonical_scale, self.canonical_level)

    @map_levels.setter
    def map_levels(self, mapper: Any) -> None:
        self._own_mapper = mapper
        if mapper is None:
            self.scales = None

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        """Returns (K, C, height, width) for the boxes of all images.

        Args:
            x: The levels by name, each (N, C, H, W).
            boxes: The (L, 4) boxes of each image, as (x1, y1, x2, y2) in its pixels.
            image_shapes: The (height, width) of each image, from which the first call infers the levels' scales.
        """
        features = _levels(x, self.featmap_names)
        scales = self.scales
        if scales is None:
            # Kept, because padding can make a later, smaller image suggest other strides than the network has.
            scales = infer_scales(features, image_shapes)
            if not _is_traced():
                self.scales = scales
        if not torch.jit.is_scripting():  # noqa: SIM102, because TorchScript skips only a branch of its own
            if self._own_mapper is not None:
                levels = self._own_mapper(boxes)
                return _read_given_levels(features, boxes, levels, scales, self.output_size, self.sampling_ratio)
        return _read(
            features, boxes, scales, self.output_size, self.sampling_ratio, self.canonical_scale, self.canonical_level
        )

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, sampling_ratio={self.sampling_ratio}"
        )


@optional("MultiScaleRoIAlign in torchvision's detectors")
def _derive_from_torchvision() -> None:
    """Its detectors take only an instance of its own class."""
    MultiScaleRoIAlign.__bases__ = (sys.modules["torchvision.ops.poolers"].MultiScaleRoIAlign,)


@onnx_mapping("multi_scale_roi_align")
def _to_onnx(
    g: Graph,
    features: list[Value],
    rois: Value,
    scales: list[float],
    rows: int,
    columns: int,
    ratio: int,
    canonical_scale: int,
    canonical_level: int,
) -> Value:
    if len(features) == 1:
        return roi_align_to_onnx(g, features[0], rois, scales[0], rows, columns, ratio, False)
    _, rois, dtype = widen(g, features[0], rois)
    x1, y1, x2, y2 = (g.Gather(rois, column, axis=1) for column in range(1, 5))
    area = g.Mul(g.Sub(x2, x1), g.Sub(y2, y1))
    relative = g.cast(g.Div(g.Sqrt(area), g.constant(canonical_scale, dtype)), torch.float64)
    octaves = g.cast(g.Div(g.Log(relative), g.constant(math.log(2), torch.float64)), dtype)
    octaves = g.Floor(g.Add(g.Add(g.constant(canonical_level, dtype), octaves), g.constant(1e-6, dtype)))
    finest, coarsest = octaves_of(scales)
    octaves = g.Min(g.Max(octaves, g.constant(finest, dtype)), g.constant(coarsest, dtype))
    has_level = g.GreaterOrEqual(area, g.constant(0, dtype))

    result = g.zeros(g.shape(g.size(rois, 0), g.size(features[0], 1), rows, columns), dtype)
    for level, (maps, scale) in enumerate(zip(features, scales, strict=True)):
        members = g.Squeeze(g.NonZero(g.And(has_level, g.Equal(octaves, g.constant(finest + level, dtype)))), [0])
        own = g.Gather(rois, members, axis=0)
        crops = align_node(
            g, g.cast(maps, dtype), g.columns(own, range(1, 5)), images_of(g, own), scale, (rows, columns), ratio, False
        )
        result = g.ScatterND(result, g.Unsqueeze(members, [1]), crops)
    return g.stored(result, g.dtype(features[0]))


def _sample_call(module: Any, fine: Tensor, coarse: Tensor, boxes: Tensor) -> Tensor:
    side = fine.size(2)
    pool = module(["fine", "coarse"], 7, 2, canonical_scale=side, canonical_level=4)
    return pool({"fine": fine, "coarse": coarse}, [boxes], [(side, side)])


def _sample_inputs(scale: int) -> list[Tensor]:
    fine, rois = map_and_boxes(scale)
    return [fine, fine[:, :, ::2, ::2].clone(), rois[:, 1:].clone()]


after_import("torchvision.ops.poolers", _derive_from_torchvision)
register_vmap(read_regions, "multi_scale_roi_align", "multi_scale_roi_align_backward_rois")
register_vmap(write_regions, "multi_scale_roi_align_backward")
SAMPLES.append(Sample(MultiScaleRoIAlign, _sample_call, _sample_inputs, _torchvision_definitions.multi_scale_roi_align))
