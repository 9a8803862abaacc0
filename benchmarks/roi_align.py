import functools

import torch
from inputs import cuboids
from regions import pooled, random_region_call, region, region_shapes
from workloads import (
    CHANNELS,
    COUNTS,
    Series,
    Suite,
    Workload,
)

P2, P3, C4 = (1, 256, 200, 304), (1, 256, 100, 152), (1, 512, 50, 76)
box_head = region("roi_align/box-head", P2, 1000, (16, 112), (7, 7), 4, 2, True)
mask_head = region("roi_align/mask-head", P3, 100, (64, 224), (14, 14), 8, 2, True)
volume = Workload(
    "roi_align/volume",
    lambda: (torch.randn(1, 64, 48, 48, 48), torch.nn.functional.pad(cuboids(200, 200, 48), (1, 0))),
    lambda lib, x, rois: lib.roi_align(x, rois, 7, 1.0, 2, True),
)

SUITE = Suite(
    [
        box_head,
        box_head.trained(0),
        box_head.channels_last(),
        mask_head,
        mask_head.trained(0),
        region("roi_align/adaptive", C4, 300, (32, 512), (7, 7), 16, -1, True),
        region("roi_align/eight-boxes", P2, 8, (16, 112), (7, 7), 4, 2, True).sparse(),
        region("roi_align/photo-crops", (1, 3, 720, 1280), 32, (60, 300), (128, 64), 1, 2, True).sparse(),
        volume,
        volume.trained(0),
    ],
    region_shapes("roi_align"),
    functools.partial(random_region_call, "roi_align"),
    [
        Series(lambda n: pooled("roi_align", "channels", n), CHANNELS),
        Series(lambda n: pooled("roi_align", "channels", n).trained(0), CHANNELS),
        Series(lambda n: pooled("roi_align", "boxes", count=n), COUNTS),
        Series(lambda n: pooled("roi_align", "boxes", count=n).trained(0), COUNTS),
    ],
    [
        lambda n: pooled("roi_align", "boxes", 256, 1000 * n, (200, 304)).trained(0),
        lambda n: pooled("roi_align", "area-and-boxes", 256, 1000 * n, (200 * n, 304)).trained(0),
    ],
)
