"""vmap rule for splat."""

import functools

from foveal._ops._sampling.rules import vmap_as_batch
from foveal._vmap import register_vmap

register_vmap(functools.partial(vmap_as_batch, coordinates="flow"), "splat", "splat_backward")
