"""PyTorch's native operators."""

from foveal._accelerate.patches import Operator

PATCHES = Operator.all_of("torch", "aten")
