"""vmap rule for deform_conv3d."""

from foveal._ops._convolutions.rules import vmap_as_groups
from foveal._vmap import register_vmap

register_vmap(vmap_as_groups, "deform_conv3d", "deform_conv3d_backward")
