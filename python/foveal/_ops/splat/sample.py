"""Sample calls of splat."""

from foveal import _sampling_definitions
from foveal._ops._sample import Sample, frames_and_flow
from foveal._ops.splat import splat

SAMPLES = [Sample(splat, lambda f, *x: f(*x), frames_and_flow, _sampling_definitions.splat)]
