"""vmap rules for ps_roi_align and ps_roi_pool."""

from foveal._ops._boxes.rules import vmap_gather, vmap_scatter
from foveal._vmap import register_vmap

register_vmap(vmap_gather, "ps_roi_align", "ps_roi_align_backward_rois", "ps_roi_pool")
register_vmap(vmap_scatter, "ps_roi_align_backward", "ps_roi_pool_backward")
