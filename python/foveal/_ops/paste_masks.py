"""Pasting a detector's masks into the picture."""

from typing import Any

import torch
from torch import Tensor

from foveal import _definitions
from foveal._arguments import _size_2_t, pair
from foveal._front import public
from foveal._onnx.arithmetic import Arithmetic
from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._samples import SAMPLES, Sample, random_boxes
from foveal._trees import tree_map
from foveal._vmap import MappedCall, register_vmap


@public()
def paste_masks(masks: Tensor, boxes: Tensor, size: _size_2_t, threshold: float | None = None) -> Tensor:
    """Stretches each mask bilinearly over its box, in a picture of its own that is zero elsewhere.

    Without a threshold it is differentiable to any order in ``masks``, and to the 16th in ``boxes``.

    Args:
        masks: (K, h, w).
        boxes: (K, 4), as (x1, y1, x2, y2), with pixel centres at half-integers. An empty or inverted one pastes
            nothing.
        size: The picture's (height, width), or one number for both.
        threshold: In (0, 1]. If it is given, the result says whether each pixel reaches it.

    Returns:
        (K, height, width), in the type of ``masks`` (float32 for integer and bool ones), or bool with a threshold.

    Example:
        >>> foveal.paste_masks(torch.ones(1, 28, 28), torch.tensor([[1.0, 0, 3, 1]]), (1, 4), threshold=0.5)
        tensor([[[False,  True,  True, False]]])
    """
    height, width = pair("paste_masks", "size", size)
    return torch.ops.foveal.paste_masks(masks, boxes, height, width, threshold)


def _batched(call: MappedCall) -> Any:
    for name, axis in (("masks", 0), ("boxes", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


@onnx_mapping("paste_masks", dynamic=("height", "width"))
def _to_onnx(g: Graph, masks: Value, boxes: Value, height: Value, width: Value, threshold: float | None) -> Value:
    """Each axis is a matrix of weights, (K, pixels, cells)."""
    m = Arithmetic(g, g.compute_type(masks))
    edges, weights = m.columns(g.Unsqueeze(boxes, [1, 2]), 4), []
    for axis, pixels in enumerate((width, height)):
        cells, side = g.Squeeze(g.size(masks, 2 - axis)), edges[2 + axis] - edges[axis]
        from_low = m.term(g.Unsqueeze(g.range(pixels), [1])) + 0.5 - edges[axis]
        distance = from_low / (side / m.term(cells)) - 0.5 - m.term(g.Range(0, cells, 1))
        weights.append(m.where(side > 0, m.relu(1 - m.abs(distance)), 0).value)
    pasted = g.MatMul(g.MatMul(weights[1], m.term(masks).value), g.Transpose(weights[0], perm=[0, 2, 1]))
    if threshold is not None:
        return g.GreaterOrEqual(pasted, m.constant(threshold).value)
    return g.cast(pasted, g.dtype(masks)) if g.dtype(masks).is_floating_point else pasted


def _sample_call(paste: Any, masks: Tensor, boxes: Tensor) -> Tensor:
    return paste(masks, boxes, (8 * len(masks), 10 * len(masks)))


def _sample_inputs(scale: int) -> list[Tensor]:
    return [torch.rand(8 * scale, 14, 14), random_boxes(8 * scale, 64 * scale)]


register_vmap(_batched, "paste_masks", "paste_masks_backward")
SAMPLES.append(Sample(paste_masks, _sample_call, _sample_inputs, _definitions.paste_masks))
