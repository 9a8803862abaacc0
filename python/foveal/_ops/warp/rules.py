"""vmap rule for warp."""

from typing import Any

from foveal._trees import tree_map
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    """Broadcasts the matrix to one for each image, and sums the gradient of a shared one."""
    images, shape = call.batch_first("input").size(1), call.batch_first("matrix").shape
    for name, axis in (("matrix", 0), ("directions", 1)):
        if call.args[name] is not None and len(shape) == 3:
            call.args[name], call.in_dims[name] = call.batch_first(name).unsqueeze(-3), 0
        call.broadcast(name, axis, images)
    for name, axis in (("input", 0), ("matrix", 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" not in call.args or results[1] is None:
        return results
    return results[0], results[1].sum(1) if len(shape) == 3 else results[1].sum_to_size(shape)


register_vmap(_vmap_rule, "warp", "warp_backward")
