"""vmap rules for roi_align_rotated."""

from foveal._ops._boxes.rules import vmap_gather, vmap_scatter
from foveal._vmap import register_vmap

register_vmap(vmap_gather, "roi_align_rotated", "roi_align_rotated_backward_rois")
register_vmap(vmap_scatter, "roi_align_rotated_backward")
