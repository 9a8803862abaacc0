import functools

from regions import pooled, random_region_call, region, region_shapes
from workloads import (
    CHANNELS,
    COUNTS,
    Series,
    Suite,
)

fast_rcnn = region("roi_pool/fast-rcnn", (1, 512, 50, 76), 300, (32, 512), (7, 7), 16)

SUITE = Suite(
    [fast_rcnn, fast_rcnn.trained(0)],
    region_shapes("roi_pool"),
    functools.partial(random_region_call, "roi_pool"),
    [
        Series(lambda n: pooled("roi_pool", "channels", n), CHANNELS),
        Series(lambda n: pooled("roi_pool", "boxes", count=n).trained(0), COUNTS),
    ],
    [lambda n: pooled("roi_pool", "images", 512, 300 * n, images=n).trained(0)],
)
