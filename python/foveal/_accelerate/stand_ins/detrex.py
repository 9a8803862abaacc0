"""The extension of detrex and OV-DINO."""

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.aggregation import with_dcnv3
from foveal._accelerate.stand_ins._shared.attention import with_attention

PATCHES = [with_dcnv3(with_attention(StandIn("detrex._C")))]
