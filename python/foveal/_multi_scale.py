"""roi_align over a feature pyramid."""

import torch
from torch import Tensor, nn

from foveal._arguments import _size_2_t, join_boxes, pair
from foveal._library import require


def _nearest_power_of_two(numerator: int, denominator: int) -> float:
    """By comparisons alone, so that a compiled graph holds for all sizes with the same outcome."""
    up, down = 1, 1
    while 2 * (numerator * down) * (numerator * down) < denominator * denominator:
        down *= 2
    while numerator * numerator > 2 * (denominator * up) * (denominator * up):
        up *= 2
    return up / down


def _is_exporting() -> bool:
    if torch.jit.is_scripting():  # TorchScript skips a branch, but not an expression
        exporting = False
    else:
        # Inside torch 2.11's compiler, is_exporting() is always true. The flag behind it is right.
        exporting = torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)
    return exporting


def infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    if len(image_shapes) == 0:
        raise RuntimeError("MultiScaleRoIAlign: image_shapes must hold at least one image, but holds 0")
    tallest = image_shapes[0][0]
    for shape in image_shapes:
        tallest = max(tallest, shape[0])
    scales: list[float] = []
    for level in features:
        if level.dim() != 4 or level.size(2) < 1 or tallest < 1:
            raise RuntimeError(
                f"MultiScaleRoIAlign: features must be (N, C, H, W), and neither they nor image_shapes may be empty, "
                f"but a level has {list(level.shape)} for images of height {tallest}"
            )
        scales.append(_nearest_power_of_two(level.size(2), tallest))
    return scales


class MultiScaleRoIAlign(nn.Module):
    """Reads each box from the level of a feature pyramid that suits its size, in one fused operator.

    Args:
        featmap_names: The keys of the levels to use. They are taken in the features' order, from fine to coarse.
        output_size: The number of bins, as (height, width) or one number for both.
        sampling_ratio: As for :func:`roi_align`.
        canonical_scale: The side of a box that is read from ``canonical_level``.
        canonical_level: The level whose stride is two to this power.
    """

    scales: list[float] | None

    def __init__(
        self,
        featmap_names: list[str],
        output_size: _size_2_t,
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = pair("MultiScaleRoIAlign", "output_size", output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = round(canonical_scale)
        self.canonical_level = canonical_level
        self.scales = None

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        """Returns (K, C, height, width) for the boxes of all images.

        Args:
            x: The levels by name, each (N, C, H, W).
            boxes: The (L, 4) boxes of each image, as (x1, y1, x2, y2) in its pixels.
            image_shapes: The (height, width) of each image, from which the first call infers the levels' scales.
        """
        require()
        features: list[Tensor] = []
        for name, level in x.items():
            if name in self.featmap_names:
                features.append(level)
        if len(features) == 0:
            raise RuntimeError(
                f"MultiScaleRoIAlign: x must hold one of {self.featmap_names}, but holds {list(x.keys())}"
            )
        scales = self.scales
        if scales is None:
            # Kept, because padding can make a later, smaller image suggest other strides than the network has.
            scales = infer_scales(features, image_shapes)
            if not _is_exporting():
                self.scales = scales
        return torch.ops.foveal.multi_scale_roi_align(
            features,
            join_boxes("MultiScaleRoIAlign", boxes, features[0]),
            scales,
            self.output_size[0],
            self.output_size[1],
            self.sampling_ratio,
            self.canonical_scale,
            self.canonical_level,
        )

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, sampling_ratio={self.sampling_ratio}"
        )
