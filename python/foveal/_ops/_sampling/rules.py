"""vmap rule shared by the sampling operators."""

from typing import Any

from foveal._trees import tree_map
from foveal._vmap import BatchedCall


def vmap_as_batch(call: BatchedCall, coordinates: str) -> Any:
    """Folds the vmap dimension into the batch. A single image may be broadcast against a batch of `coordinates`."""
    images, grids = (call.batch_first(name).size(1) for name in ("input", coordinates))
    call.broadcast("input", 0, grids)
    for name, axis in (("input", 0), (coordinates, 0), ("grad", 0), ("directions", 1)):
        call.fold(name, axis)
    results = tree_map(call.unfold, call.run())
    if "grad" in call.args and results[0] is not None and images != grids:
        return results[0].sum(1, keepdim=True), results[1]
    return results
