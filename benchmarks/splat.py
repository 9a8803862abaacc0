import torch
from workloads import Suite, Workload, with_backward

from flow_warp import along_flow, random_flow_call

frames = along_flow("splat", "frames", (1, 4, 540, 960))
softmax = Workload(
    "splat/softmax", lambda: (*frames.inputs(), torch.randn(1, 1, 540, 960).exp()), frames.call, tolerance=1e-2
)

SUITE = Suite(
    [*with_backward([frames], 0, 1), softmax, along_flow("splat", "features", (1, 64, 135, 240))],
    with_backward(
        [along_flow("splat", "far", (1, 3, 256, 256), 200), along_flow("splat", "volume", (1, 2, 40, 40, 40))], 0, 1
    ),
    lambda draw: random_flow_call("splat", draw),
    tenfold=[lambda n: along_flow("splat", "area", (1, 4, 200 * n, 960))],
)
