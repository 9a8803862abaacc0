"""vmap rule for deform_conv2d."""

from foveal._ops._convolutions.rules import vmap_as_groups
from foveal._vmap import register_vmap

register_vmap(vmap_as_groups, "deform_conv2d", "deform_conv2d_backward")
