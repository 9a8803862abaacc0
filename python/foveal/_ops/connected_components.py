"""The connected regions of masks, in pictures and volumes."""

import torch
from torch import Tensor

from foveal._front import public
from foveal._rules import register_vmap, vmap_along_batch


@public()
def connected_components(masks: Tensor, diagonal: bool = True, by_value: bool = False) -> tuple[Tensor, Tensor]:
    """Labels the connected regions of nonzero pixels, as ``scipy.ndimage.label`` does, and measures them.

    Args:
        masks: (N, H, W) or (N, D, H, W), of any real type or bool.
        diagonal: Whether pixels that share only a corner or an edge of a voxel are connected. It must be a bool.
        by_value: Whether neighbours are connected only where their values are equal, as the labels of a map are.

    Returns:
        The labels, and the area of each pixel's region. Both are int32, shaped as ``masks``, and 0 on the background.
        Labels count from 1 in each image, in the order of their first pixels.

    Example:
        >>> labels, areas = foveal.connected_components(torch.tensor([[[1, 1, 0, 1]]]))
        >>> labels.tolist(), areas.tolist()
        ([[[1, 1, 0, 2]]], [[[2, 2, 0, 1]]])
    """
    return torch.ops.foveal.connected_components(masks, diagonal, by_value)


register_vmap(vmap_along_batch, "connected_components")
