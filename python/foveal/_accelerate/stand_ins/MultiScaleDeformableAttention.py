"""The extension of Deformable DETR, which DINO, Mask2Former and many others have copied."""

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.attention import with_attention

PATCHES = [with_attention(StandIn("MultiScaleDeformableAttention"))]
