"""The image processors' steps that resize logits, and keep only masks or a map of classes."""

from typing import Any

from foveal._accelerate.adapters._masks import DEFERRING, as_tensors
from foveal._accelerate.patches import require
from foveal._accelerate.reruns import Invocation, Rerun


def _masks(call: Invocation) -> Any:
    require(not call.arguments.get("apply_non_overlapping_constraints"), "masks that must not overlap")
    return as_tensors(call.run(**DEFERRING))


def _semantic_maps(call: Invocation) -> Any:
    require(call.arguments["target_sizes"] is not None, "maps that are not resized")
    require(not call.arguments.get("return_segmentation_scores"), "maps with their scores")
    return call.run(**DEFERRING)


def _in_processors(
    method: str, serve: Any, models: dict[str, str], kinds: tuple[str, ...] = ("", "pil_")
) -> list[Rerun]:
    """`models` has the starts of their classes' names."""
    return [
        Rerun(
            f"transformers.models.{model}.image_processing_{kind}{model}",
            f"{name}ImageProcessor{kind[:3].title()}.{method}",
            "resize",
            serve,
            list(DEFERRING),
        )
        for model, name in models.items()
        for kind in kinds
    ]


_SEMANTIC = {
    "beit": "Beit",
    "dpt": "DPT",
    "mobilenet_v2": "MobileNetV2",
    "mobilevit": "MobileViT",
    "segformer": "Segformer",
}
PATCHES = [
    *_in_processors("post_process_masks", _masks, {"sam": "Sam"}),
    *_in_processors("post_process_masks", _masks, {"sam2": "Sam2", "sam3": "Sam3"}, kinds=("",)),
    *_in_processors("post_process_semantic_segmentation", _semantic_maps, _SEMANTIC),
]
