"""vmap rule shared by the deformable convolutions."""

from typing import Any

from foveal._vmap import BatchedCall


def vmap_as_groups(call: BatchedCall) -> Any:
    """Folds the vmap dimension into the groups, so that each entry can have its own weight and weight gradient."""
    if not call.args["use_mask"]:
        call.args["mask"] = None
    axes = {"input": 1, "weight": 0, "offset": 1, "mask": 1, "bias": 0}
    for name, axis in (axes | {"grad": 1, "directions": 2}).items():
        call.fold(name, axis)
    call.args["groups"] *= call.vmap_size
    call.args["offset_groups"] *= call.vmap_size
    return tuple(map(call.unfold, call.run(), axes.values())) if "grad" in call.args else call.unfold(call.run(), 1)
