"""ONNX export of deform_conv2d."""

from foveal._onnx.graph import Graph, Value
from foveal._onnx.mappings import onnx_mapping
from foveal._ops._convolutions.onnx import same_pads


@onnx_mapping("deform_conv2d")
def _to_onnx(g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: int) -> Value:
    g.require_opset(19, "DeformConv")
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask, is_same = options
    dtype = g.compute_type(input)
    tensors = [
        input,
        weight,
        offset,
        g.zeros(g.size(weight, 0), dtype) if bias is None else bias,
        *([mask] if use_mask else []),
    ]
    result = g.DeformConv(
        *(g.cast(tensor, dtype) for tensor in tensors),
        strides=[stride_h, stride_w],
        pads=same_pads(g, weight, [dilation_h, dilation_w]) if is_same else [pad_h, pad_w, pad_h, pad_w],
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
    return g.cast(result, g.dtype(input))
