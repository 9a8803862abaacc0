"""vmap rule for connected_components."""

from typing import Any

from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    call.fold("masks")
    return tuple(map(call.unfold, call.run()))


register_vmap(_vmap_rule, "connected_components")
