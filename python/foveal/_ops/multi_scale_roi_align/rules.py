"""vmap rules for multi_scale_roi_align."""

from foveal._ops._boxes.rules import vmap_gather, vmap_scatter
from foveal._vmap import register_vmap

register_vmap(vmap_gather, "multi_scale_roi_align", "multi_scale_roi_align_backward_rois")
register_vmap(vmap_scatter, "multi_scale_roi_align_backward")
