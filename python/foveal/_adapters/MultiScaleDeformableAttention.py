"""The extension of Deformable DETR, which DINO, Mask2Former and many others have copied."""

from foveal._adapters._extensions.attention import with_attention
from foveal._stand_in import StandIn

PATCHES = [with_attention(StandIn("MultiScaleDeformableAttention"))]
