"""Sampling at points, as standard nodes. Each function takes the arguments of its operator's schema."""

from foveal._onnx.graph import Graph, Value


def _sample(g: Graph, maps: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = False) -> Value:
    modes = ["linear", "nearest", "cubic"] if g.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    padding_mode = ["zeros", "border", "reflection"][padding]
    return g.GridSample(maps, grid, mode=modes[mode], padding_mode=padding_mode, align_corners=int(align_corners))


def grid_sample(g: Graph, input: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    if len(g.sizes(input)) == 5:
        g.need_opset(20, "a volume")
        if mode == 2:
            raise g.refuse('a volume needs mode="bilinear" or "nearest": onnxruntime has no bicubic for it')
    dtype = g.compute_type(input)
    return g.cast(_sample(g, g.cast(input, dtype), g.cast(grid, dtype), mode, padding, align_corners), g.dtype(input))


def deform_conv2d(
    g: Graph, input: Value, weight: Value, offset: Value, mask: Value, bias: Value, *options: int
) -> Value:
    g.need_opset(19, "DeformConv")
    stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask = options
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
        pads=[pad_h, pad_w, pad_h, pad_w],
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
    return g.cast(result, g.dtype(input))


def deform_attn(g: Graph, value: Value, shapes: Value, starts: Value, locations: Value, weights: Value) -> Value:
    """One GridSample for each level, with the heads on the batch axis."""
    levels = g.sizes(shapes)[0] or g.sizes(locations)[3]
    if levels is None:
        raise g.refuse("the number of levels must be fixed, but spatial_shapes has a dynamic length")
    dtype = g.compute_type(value)
    images, heads, depth = (g.size(value, axis) for axis in (0, 2, 3))
    sheets, queries, points = g.Mul(images, heads), g.size(locations, 1), g.size(locations, 4)
    maps = g.Transpose(g.cast(value, dtype), perm=[0, 2, 3, 1])
    grids = g.Sub(g.Mul(g.cast(locations, dtype), g.constant(2, dtype)), g.constant(1, dtype))
    grids = g.Transpose(grids, perm=[3, 0, 2, 1, 4, 5])
    factors = g.Transpose(g.cast(weights, dtype), perm=[3, 0, 2, 1, 4])

    terms = []
    for level in range(levels):
        extent, start = g.indices(g.Gather(shapes, level, axis=0)), g.indices(g.Gather(starts, [level], axis=0))
        area = g.Mul(g.Gather(extent, [0], axis=0), g.Gather(extent, [1], axis=0))
        own = g.reshape(g.Slice(maps, start, g.Add(start, area), [3]), sheets, depth, extent)
        samples = _sample(g, own, g.reshape(g.Gather(grids, level, axis=0), sheets, queries, points, 2))
        terms.append(g.Mul(samples, g.reshape(g.Gather(factors, level, axis=0), sheets, 1, queries, points)))
    total = g.reshape(g.ReduceSum(g.Sum(*terms), [3], keepdims=0), images, g.Mul(heads, depth), queries)
    return g.cast(g.Transpose(total, perm=[0, 2, 1]), g.dtype(value))
