"""AdelaiDet's extension. Most of its models only import it."""

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.pixel_boxes import ml_nms

_EXTENSION = StandIn("adet._C")
_EXTENSION.serves("nms")(ml_nms)

PATCHES = [_EXTENSION]
