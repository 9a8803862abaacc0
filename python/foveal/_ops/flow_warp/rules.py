"""vmap rule for flow_warp."""

import functools

from foveal._ops._sampling.rules import vmap_as_batch
from foveal._vmap import register_vmap

register_vmap(functools.partial(vmap_as_batch, coordinates="flow"), "flow_warp", "flow_warp_backward")
