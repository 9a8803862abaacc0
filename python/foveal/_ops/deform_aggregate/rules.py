"""vmap rule for deform_aggregate."""

from typing import Any

from foveal._trees import tree_map
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    for name, axis in (("input", 0), ("offset", 0), ("mask", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


register_vmap(_vmap_rule, "deform_aggregate", "deform_aggregate_backward")
