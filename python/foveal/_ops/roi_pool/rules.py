"""vmap rules for roi_pool."""

from foveal._ops._boxes.rules import vmap_gather, vmap_scatter
from foveal._vmap import register_vmap

register_vmap(vmap_gather, "roi_pool", "roi_pool_at", "roi_pool_values")
register_vmap(vmap_scatter, "roi_pool_backward")
