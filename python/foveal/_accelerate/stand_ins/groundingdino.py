"""Grounding DINO's extension. Its layers call it on a GPU, and grid_sample on a CPU."""

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.attention import with_attention

PATCHES = [with_attention(StandIn("groundingdino._C"))]
