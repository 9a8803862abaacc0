"""vmap rule for box_iou."""

from typing import Any

from foveal._vmap import BatchedCall, register_vmap


def _vmap_rule(call: BatchedCall) -> Any:
    """The vmap dimension becomes the first broadcast dimension."""
    shapes = [call.batch_first(name).shape for name in ("boxes1", "boxes2")]
    rank = max(map(len, shapes))
    for boxes, directions, shape in zip(("boxes1", "boxes2"), ("directions", "other_directions"), shapes, strict=True):
        padded = (call.vmap_size, *[1] * (rank - len(shape)), *shape[1:])
        call.args[boxes] = call.batch_first(boxes).reshape(padded)
        if call.args[directions] is not None:
            stack = call.batch_first(directions).movedim(0, 1)
            call.args[directions] = stack.reshape(len(stack), *padded)
    if "grad" not in call.args:
        return call.run()
    call.args["grad"] = call.batch_first("grad")
    return tuple(None if x is None else x.view(shape) for x, shape in zip(call.run(), shapes, strict=True))


register_vmap(_vmap_rule, "box_iou", "box_iou_backward")
