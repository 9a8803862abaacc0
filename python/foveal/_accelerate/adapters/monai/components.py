"""MONAI's largest connected components, for which it labels a mask of each class with scikit-image."""

import sys
from typing import Any

import torch
from torch import Tensor

from foveal._accelerate.adapters._arrays import Array, as_tensor, np, require_constant_on_cpu
from foveal._accelerate.adapters.monai._meta import META_TENSOR, converted, without_meta
from foveal._accelerate.patches import Function, require

_POST = "monai.transforms.post.array"


def _labelled(pixels: Tensor, connectivity: int | None, count: int) -> tuple[Array, Array]:
    """The flat places of the foreground, and their components."""
    require_constant_on_cpu(pixels)
    require(pixels.dim() in (2, 3) and pixels.numel() > 0, "unusual shapes")
    require(connectivity in (None, 1, pixels.dim()), "a connectivity through the edges of voxels alone")
    require(type(count) is int and count > 0, "an unusual num_components")
    labels = torch.ops.foveal.connected_components(pixels[None], connectivity != 1, True)[0].numpy().ravel()
    places = np.flatnonzero(labels != 0)
    return places, labels[places]


def _largest(areas: Array, count: int) -> Array:
    """`areas` starts with a 0 for the background. Equal ones are ranked by MONAI's own sort, which is not stable."""
    is_kept = np.full(len(areas), len(areas) - 1 <= count)
    is_kept[np.argsort(areas)[::-1][:count]] = True
    return is_kept


def _largest_mask(img: Any, connectivity: int | None, num_components: int) -> Any:
    pixels = as_tensor(img) if type(img) is np.ndarray and img.dtype == bool else without_meta(img)
    require(getattr(pixels, "dtype", None) == torch.bool and pixels.is_contiguous(), "no contiguous mask of bools")
    places, labels = _labelled(pixels, connectivity, num_components)
    mask = np.zeros(pixels.shape, bool)
    mask.ravel()[places] = _largest(np.bincount(labels, minlength=1), num_components)[labels]
    return converted(mask, img, mask.dtype)


def _keep_largest(self: Any, img: Any) -> Any:
    """All classes of a label map at once. Like the original, it changes a tensor in place."""
    require(self.independent and len(img) == 1 and not self.is_onehot, "one-hot or joint classes")
    library = sys.modules[_POST]
    img = library.convert_to_tensor(img, track_meta=library.get_track_meta())
    pixels = library.convert_to_tensor(img, track_meta=False)
    require(pixels.is_contiguous() and pixels.dtype != torch.bfloat16, "an unusual type or layout")
    places, labels = _labelled(pixels[0], self.connectivity, self.num_components)
    values, areas = pixels.numpy().ravel(), np.bincount(labels, minlength=1)
    classes, is_kept = np.zeros(len(areas), values.dtype), np.ones(len(areas), bool)
    classes[labels] = values[places]
    for label in np.unique(classes) if self.applied_labels is None else self.applied_labels:
        own = np.append(0, 1 + np.flatnonzero(classes[1:] == label))
        is_kept[own] = _largest(areas[own], self.num_components)
    pixels.view(-1)[torch.from_numpy(places[~is_kept[labels]])] = 0
    return converted(pixels, img, None)


_HELPER = "get_largest_connected_component_mask"
PATCHES = [
    Function(
        "monai.transforms.utils",
        _HELPER,
        "connected_components",
        _largest_mask,
        names=["measure"],
        subclass=META_TENSOR,
    ),
    Function(
        _POST,
        "KeepLargestConnectedComponent.__call__",
        "connected_components",
        _keep_largest,
        names=[_HELPER, "get_unique_labels"],
        subclass=META_TENSOR,
    ),
]
