"""vmap rule for multiclass_nms."""

from typing import Any

from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    call.fold("boxes")
    call.fold("scores")
    return tuple(map(call.unfold, call.run()))


register_vmap(_vmap_rule, "multiclass_nms")
