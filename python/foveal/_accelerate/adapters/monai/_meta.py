"""MONAI's MetaTensor, which carries an image's metadata through every operation."""

import sys
from typing import Any

from torch import Tensor

META_TENSOR = "monai.data.meta_tensor", "MetaTensor"


def is_meta(value: Any) -> bool:
    return type(value) is getattr(sys.modules[META_TENSOR[0]], META_TENSOR[1])


def without_meta(value: Any) -> Any:
    return value.as_tensor() if is_meta(value) else value


def as_result_of(result: Tensor, *arguments: Any) -> Tensor:
    """With the metadata that one of torch's operations on these arguments would give it."""
    kinds = tuple({type(own) for own in arguments if is_meta(own)})
    return kinds[0].__torch_function__(lambda *_: result, kinds, arguments) if kinds else result


def converted(result: Any, like: Any, dtype: Any) -> Any:
    """As MONAI's functions return a result: in the kind of array that they were given, with its metadata."""
    return sys.modules["monai.utils.type_conversion"].convert_to_dst_type(result, like, dtype)[0]
