"""roi_align over a feature pyramid."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes, pair
from foveal._features import optional
from foveal._front import ArgumentError, constructor, is_exporting, is_fx_tracing, public
from foveal._imports import after_import
from foveal._ops._boxes import vmap_gather, vmap_scatter
from foveal._ops.roi_align import roi_align
from foveal._rules import Policy, always, policies, register_vmap


def _nearest_power_of_two(numerator: int, denominator: int) -> float:
    """Uses only comparisons, so that torch.compile guards on the result and not on the exact sizes."""
    up, down = 1, 1
    while 2 * (numerator * down) * (numerator * down) < denominator * denominator:
        down *= 2
    while numerator * numerator > 2 * (denominator * up) * (denominator * up):
        up *= 2
    return up / down


def _is_traced() -> bool:
    """Whether torch.export or torch.fx is tracing, so that the module must not be mutated."""
    if torch.jit.is_scripting():  # noqa: SIM108, because TorchScript skips a branch but not an expression
        traced = False
    else:
        traced = is_exporting() or is_fx_tracing()
    return traced


# Each @public function is one node in an fx graph. Do not rename them: pickled graph modules call them.
@public("MultiScaleRoIAlign")
def _levels(x: dict[str, Tensor], featmap_names: list[str]) -> list[Tensor]:
    features: list[Tensor] = []
    for name, level in x.items():
        if name in featmap_names:
            if not isinstance(level, Tensor):
                raise ArgumentError(f"MultiScaleRoIAlign: x['{name}'] must be a tensor, but is {type(level).__name__}")
            features.append(level)
    if len(features) == 0:
        raise ArgumentError(f"MultiScaleRoIAlign: x must hold one of {featmap_names}, but holds {list(x.keys())}")
    return features


@public("MultiScaleRoIAlign")
def infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    if len(image_shapes) == 0:
        raise ArgumentError("MultiScaleRoIAlign: image_shapes must hold at least one image, but holds 0")
    height, width = image_shapes[0][0], image_shapes[0][1]
    for shape in image_shapes:
        height, width = max(height, shape[0]), max(width, shape[1])
    if height < 1 or width < 1:
        raise ArgumentError(f"MultiScaleRoIAlign: image_shapes must be positive, but is {image_shapes}")
    scales: list[float] = []
    for level in features:
        if level.dim() != 4 or level.size(2) < 1:
            raise ArgumentError(
                f"MultiScaleRoIAlign: x must hold non-empty (N, C, H, W) maps, but holds {list(level.shape)}"
            )
        # Padding can double a short side but barely changes a long one, so use the sum, which the long one dominates.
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


def level_range(scales: list[float]) -> tuple[int, int]:
    """The (finest, coarsest) pyramid level, where level k has the stride 2**k."""
    return int(-math.log2(scales[0])), int(-math.log2(scales[-1]))


def level_of(m: Any, area: Any, finest: int, coarsest: int, side: int, level: int, eps: float = 1e-6) -> Any:
    """The level of a box, if one with this `side` has this `level`. `m` is torch, or an Arithmetic for ONNX."""
    return m.clamp(m.floor(level + m.log2(m.sqrt(area) / side) + eps), finest, coarsest)


@dataclass(frozen=True)
class LevelMapper:
    """The operator's rule for a box's level, with the attribute names of torchvision's LevelMapper."""

    k_min: int
    k_max: int
    s0: int
    lvl0: int
    eps: float = 1e-6

    def __call__(self, boxlists: list[Tensor]) -> Tensor:
        boxes = torch.cat(boxlists)
        boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        return level_of(torch, areas, self.k_min, self.k_max, self.s0, self.lvl0, self.eps).long() - self.k_min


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

    @constructor
    def __init__(
        self,
        featmap_names: list[str],
        output_size: _size_2_t,
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
    ) -> None:
        nn.Module.__init__(self)  # not super(), which may be torchvision's class by now
        self.featmap_names = featmap_names
        self.output_size = pair("MultiScaleRoIAlign", "output_size", output_size)
        self.sampling_ratio = sampling_ratio
        if not abs(canonical_scale) < math.inf:
            raise ArgumentError(f"MultiScaleRoIAlign: canonical_scale must be finite, but is {canonical_scale}")
        self.canonical_scale = round(float(canonical_scale))
        self.canonical_level = canonical_level
        self.scales = None

    @property
    def map_levels(self) -> Callable[[list[Tensor]], Tensor] | None:
        """Gives each box's level, once the scales are known. Outside TorchScript, another function may be assigned."""
        if self._own_mapper is not None or self.scales is None:
            return self._own_mapper
        return LevelMapper(*level_range(self.scales), self.canonical_scale, self.canonical_level)

    @map_levels.setter
    def map_levels(self, mapper: Any) -> None:
        if mapper is not None and not callable(mapper):
            raise ArgumentError(f"MultiScaleRoIAlign: map_levels must be callable or None, but is {mapper!r}")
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
            # Cached, because padding could make a later, smaller image suggest the wrong strides.
            scales = infer_scales(features, image_shapes)
            if not _is_traced():
                self.scales = scales
        if not torch.jit.is_scripting():  # noqa: SIM102, because TorchScript only skips a bare `if`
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
    """torchvision's detectors check isinstance against its own class."""
    MultiScaleRoIAlign.__bases__ = (sys.modules["torchvision.ops.poolers"].MultiScaleRoIAlign,)


after_import("torchvision.ops.poolers", _derive_from_torchvision)


register_vmap(vmap_gather, "multi_scale_roi_align", "multi_scale_roi_align_backward_rois")
register_vmap(vmap_scatter, "multi_scale_roi_align_backward")
policies["multi_scale_roi_align"] = Policy(always, relies_on=("torchvision::roi_align",))
