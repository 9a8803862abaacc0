"""PyTorch's grid_sample."""

from foveal._routing import Operator

PATCHES = [Operator("torch", f"aten::grid_sampler_{rank}d", "grid_sample") for rank in (2, 3)]
