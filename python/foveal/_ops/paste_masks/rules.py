"""vmap rule for paste_masks."""

from typing import Any

from foveal._trees import tree_map
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    for name, axis in (("masks", 0), ("boxes", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    return tree_map(call.unfold, call.run())


register_vmap(_vmap_rule, "paste_masks", "paste_masks_backward")
