"""vmap and fake-tensor rules for deform_attn."""

from typing import Any

from foveal._fake import register_host_arguments
from foveal._front import ArgumentError
from foveal._trees import tree_map
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    for name in ("spatial_shapes", "level_start_index"):
        if call.is_batched(name):
            raise ArgumentError(f"deform_attn: {name} must be the same for all entries of vmap, but is batched")
    for name in ("grad", "value", "sampling_locations", "attention_weights"):
        call.fold(name)
    call.fold("directions", axis=1)
    return tree_map(call.unfold, call.run())


register_host_arguments(("spatial_shapes", "level_start_index"), "deform_attn", "deform_attn_backward")
register_vmap(_vmap_rule, "deform_attn", "deform_attn_backward")
