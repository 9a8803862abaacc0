from regions import pooled, random_region_call, region, region_shapes
from workloads import COUNTS, Series, Suite, with_backward

light_head = region("ps_roi_align/light-head", (1, 490, 50, 76), 1000, (32, 512), (7, 7), 16, 2)
r_fcn = region("ps_roi_pool/r-fcn", (1, 21 * 49, 50, 76), 300, (32, 512), (7, 7), 16)

SUITE = Suite(
    with_backward([light_head, r_fcn], 0),
    [*region_shapes("ps_roi_align"), *region_shapes("ps_roi_pool")],
    lambda draw: random_region_call(draw.choice(["ps_roi_align", "ps_roi_pool"]), draw),
    [Series(lambda n: pooled("ps_roi_align", "boxes", count=n).trained(0), COUNTS)],
    [
        lambda n: pooled("ps_roi_align", "images", 80, 1000 * n, images=n).trained(0),
        lambda n: pooled("ps_roi_pool", "images", 168, 300 * n, images=n).trained(0),
    ],
)
