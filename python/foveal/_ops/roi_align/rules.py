"""vmap rules for roi_align."""

from foveal._ops._boxes.rules import vmap_gather, vmap_scatter
from foveal._vmap import register_vmap

register_vmap(vmap_gather, "roi_align", "roi_align_backward_rois", "roi_align_3d", "roi_align_3d_backward_rois")
register_vmap(vmap_scatter, "roi_align_backward", "roi_align_3d_backward")
