"""Grounding DINO's extension. Its layers call it on a GPU, and grid_sample on a CPU."""

from foveal._adapters._extensions.attention import with_attention
from foveal._stand_in import StandIn

PATCHES = [with_attention(StandIn("groundingdino._C"))]
