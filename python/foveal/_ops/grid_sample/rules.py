"""vmap rule for grid_sample."""

from typing import Any

from foveal._ops._sampling.rules import vmap_as_batch
from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    # Folding into the grid avoids repeating an unbatched input, but cannot give an input gradient for each entry.
    if not call.is_batched("input") and not call.args.get("output_mask", [False])[0]:
        for name, axis in (("grid", 1), ("grad", 2), ("directions", 2)):
            call.fold(name, axis)
        return (None, call.unfold(call.run()[1], 1)) if "grad" in call.args else call.unfold(call.run(), 2)
    return vmap_as_batch(call, "grid")


register_vmap(_vmap_rule, "grid_sample", "grid_sample_backward")
