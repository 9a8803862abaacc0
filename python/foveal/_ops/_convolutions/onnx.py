"""ONNX subgraphs shared by the deformable convolutions."""

from foveal._onnx.graph import Graph, Value


def static_kernel_size(g: Graph, weight: Value) -> list[int]:
    sizes = g.sizes(weight)[2:]
    if None in sizes:
        raise g.unsupported("the kernel's size must be fixed, but is dynamic")
    return [size or 0 for size in sizes]


def same_pads(g: Graph, weight: Value, dilation: list[int]) -> list[int]:
    """ONNX `pads` for padding="same": the start of each axis, then the end of each."""
    totals = [step * (size - 1) for step, size in zip(dilation, static_kernel_size(g, weight), strict=True)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]
