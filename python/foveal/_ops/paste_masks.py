"""Pastes instance masks into the image."""

import torch
from torch import Tensor

from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._rules import Policy, always, policies, register_vmap, vmap_along_batch


@public()
def paste_masks(masks: Tensor, boxes: Tensor, size: _size_2_t, threshold: float | None = None) -> Tensor:
    """Resizes each mask bilinearly to its box, and pastes it into its own zero image.

    Without a threshold it is differentiable to any order in ``masks``, and to the 16th in ``boxes``.

    Args:
        masks: (K, h, w).
        boxes: (K, 4), as (x1, y1, x2, y2), with pixel centres at half-integers. An empty or inverted one pastes
            nothing.
        size: The image's (height, width), or one number for both.
        threshold: In (0, 1]. If it is given, the result is ``pasted >= threshold``.

    Returns:
        (K, height, width), in the type of ``masks`` (float32 for integer and bool ones), or bool with a threshold.

    Example:
        >>> foveal.paste_masks(torch.ones(1, 28, 28), torch.tensor([[1.0, 0, 3, 1]]), (1, 4), threshold=0.5)
        tensor([[[False,  True,  True, False]]])
    """
    height, width = pair("paste_masks", "size", size)
    return torch.ops.foveal.paste_masks(masks, boxes, height, width, threshold)


register_vmap(vmap_along_batch, "paste_masks", "paste_masks_backward")
policies["paste_masks"] = Policy(always)
