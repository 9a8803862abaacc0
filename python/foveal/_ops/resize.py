"""Resizing of pictures and volumes."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, spatial_size
from foveal._front import ArgumentError, public
from foveal._rules import register_vmap, vmap_along_batch


@public()
def resize(
    input: Tensor,
    size: _size_2_t,
    mode: str = "bilinear",
    align_corners: bool | None = False,
    antialias: bool = False,
    threshold: float | None = None,
    argmax: bool = False,
) -> Tensor:
    """Resizes a picture or a volume, as ``torch.nn.functional.interpolate`` does. Its border continues beyond it.

    Differentiable to any order.

    Args:
        input: (N, C, H, W) or (C, H, W), or with three sizes (N, C, D, H, W) or (C, D, H, W). It may be uint8, int16
            or uint16, and in the nearest and label modes of any integer type or bool.
        size: The result's (H, W) or (D, H, W), or one number for all.
        mode: ``"nearest"``, ``"nearest-exact"``, ``"bilinear"``, ``"trilinear"``, ``"bicubic"`` or ``"area"``, or
            ``"label"`` or ``"spline"`` as for :func:`warp`. Bilinear and bicubic serve volumes too.
        align_corners: Whether the outer pixels' centres stay in place. By default their outer edges do.
        antialias: Widen a linear or bicubic filter where the picture shrinks, as Pillow does.
        threshold: Return ``resized > threshold``, without storing the resized values.
        argmax: Return the index of the greatest channel, without storing the resized values. The first wins a tie.

    Returns:
        ``input`` at the new size, in its type and memory format. With ``threshold`` it is bool. With ``argmax`` it is
        int64, and has no axis of channels.

    Example:
        >>> foveal.resize(torch.tensor([[[0.0, 4]]]), (1, 4))
        tensor([[[0., 1., 3., 4.]]])
        >>> foveal.resize(torch.tensor([[[0.0, 4]], [[2, 2]]]), (1, 4), argmax=True)
        tensor([[1, 1, 0, 0]])
    """
    sizes = spatial_size("resize", input, size)
    is_alone, corners = input.dim() == len(sizes) + 1, align_corners is not None and align_corners
    batch = input[None] if is_alone else input
    if threshold is not None:
        if argmax:
            raise ArgumentError("resize: threshold must be None if argmax is true")
        resized = torch.ops.foveal.resize_threshold(batch, sizes, threshold, mode, corners, antialias)
    elif argmax:
        resized = torch.ops.foveal.resize_argmax(batch, sizes, mode, corners, antialias)
    else:
        resized = torch.ops.foveal.resize(batch, sizes, mode, corners, antialias, None, _is_pixelwise(batch, mode))
    return resized[0] if is_alone else resized


def _is_pixelwise(batch: Tensor, mode: str) -> bool:
    """Whether interpolate takes its kernel for interleaved channels, which settles some ties the other way."""
    if mode not in ["nearest", "nearest-exact"] or torch.jit.is_tracing() or batch.dim() < 4:
        return False
    if batch.stride(1) == 1 and batch.size(1) > 3:  # noqa: SIM103 (symbolic sizes must become a plain flag)
        return True
    return False


register_vmap(vmap_along_batch, "resize", "resize_backward", "resize_threshold", "resize_argmax")
