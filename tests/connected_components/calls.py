import torch

import foveal
from support.descriptions import Description, Entry, randn


def connected_components(masks):
    labels, areas = foveal.connected_components(masks)
    return torch.stack([labels, areas])


def masks(scale):
    return (randn(2 + scale % 2, 5 + 4 * scale, 6 + 9 * scale).sub(0.3).relu(),)


DESCRIPTION = Description(
    [Entry(connected_components, masks, coordinates=(), differentiable=False, has_onnx_form=False)],
    [{"shared images": True}, {"shared images": False}],
)
