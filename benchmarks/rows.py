"""The rows of the performance page: each operator at the sizes of the models that use it."""

from inputs import proposals
from workloads import (
    attention,
    deformable,
    eikonal,
    pyramid,
    region,
    sparse_probe,
    suppression,
    suppression_by_class,
    warp,
)

P2, P3, C4 = (1, 256, 200, 304), (1, 256, 100, 152), (1, 512, 50, 76)
box_head = region("roi_align/box-head", P2, 1000, (16, 112), (7, 7), 4, 2, True)
mask_head = region("roi_align/mask-head", P3, 100, (64, 224), (14, 14), 8, 2, True)
fpn = pyramid("box-head", 1000, 7)
fast_rcnn = region("roi_pool/fast-rcnn", C4, 300, (32, 512), (7, 7), 16)
light_head = region("ps_roi_align/light-head", (1, 490, 50, 76), 1000, (32, 512), (7, 7), 16, 2)
r_fcn = region("ps_roi_pool/r-fcn", (1, 21 * 49, 50, 76), 300, (32, 512), (7, 7), 16)
photos = warp("photos", (8, 3, 256, 256))
features = warp("one-feature-map", (1, 64, 192, 320), padding="border")
volume = warp("volume", (1, 2, 96, 112, 96))
backbone = deformable("resnet-stage", (2, 128, 50, 76), 128)
depthwise = deformable("depthwise", (2, 128, 56, 56), 128, groups=128, offset_groups=4)
encoder = attention("encoder", 5000, [(50, 76), (25, 38), (13, 19), (7, 10)])

ROWS = [
    box_head,
    box_head.trained(0),
    box_head.channels_last(),
    mask_head,
    mask_head.trained(0),
    region("roi_align/adaptive", C4, 300, (32, 512), (7, 7), 16, -1, True),
    region("roi_align/eight-boxes", P2, 8, (16, 112), (7, 7), 4, 2, True).sparse(),
    region("roi_align/photo-crops", (1, 3, 720, 1280), 32, (60, 300), (128, 64), 1, 2, True).sparse(),
    fpn,
    fpn.trained(0, 1, 2, 3),
    fast_rcnn,
    fast_rcnn.trained(0),
    light_head,
    light_head.trained(0),
    r_fcn,
    r_fcn.trained(0),
    suppression("100", lambda: proposals(100, 10), 0.5),
    suppression("rpn-2k", lambda: proposals(2000, 100), 0.7),
    suppression("yolo-8k", lambda: proposals(8400, 150), 0.45),
    suppression("aerial-30k", lambda: proposals(30000, 5000, (8000, 8000), 80), 0.5),
    suppression_by_class("80-classes", lambda: proposals(5000, 60), 80),
    photos,
    photos.trained(0, 1),
    features,
    features.trained(0, 1),
    warp("bicubic", (4, 3, 256, 256), "bicubic", "reflection"),
    volume,
    volume.trained(0, 1),
    sparse_probe("probe-1000x1200", (1000, 1200)),
    sparse_probe("probe-30x40", (30, 40)),
    eikonal("eikonal-second-order", 32, 128, 32768),
    backbone,
    backbone.trained(0, 1, 2, 3),
    deformable("video-alignment", (1, 64, 96, 160), 64, offset_groups=8),
    depthwise,
    depthwise.trained(0, 1, 2, 3),
    encoder,
    encoder.trained(0, 3, 4),
]
