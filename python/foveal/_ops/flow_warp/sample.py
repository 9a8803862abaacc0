"""Sample calls of flow_warp."""

from foveal import _sampling_definitions
from foveal._ops._sample import Sample, frames_and_flow
from foveal._ops.flow_warp import flow_warp

SAMPLES = [Sample(flow_warp, lambda f, *x: f(*x), frames_and_flow, _sampling_definitions.flow_warp)]
