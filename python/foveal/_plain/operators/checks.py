"""What the last back end checks and converts around a definition."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from foveal._front import ArgumentError
from foveal._trees import tree_leaves

_F = TypeVar("_F", bound=Callable[..., Any])
PICTURES = "torch.uint8", "torch.int16", "torch.uint16"


class _Refusal(Exception):
    pass


def check(holds: Any, words: str) -> None:
    if not holds:
        raise _Refusal(words)


def check_shape(name: str, tensor: Tensor, *sizes: int | None) -> None:
    """None stands for any size."""
    fits = tensor.dim() == len(sizes) and all(
        own in (None, size) for own, size in zip(sizes, tensor.shape, strict=True)
    )
    wanted = ", ".join("*" if own is None else str(own) for own in sizes)
    check(fits, f"{name} must have the shape ({wanted}), but has {list(tensor.shape)}")


def check_sizes(name: str, sizes: Sequence[int], least: int = 1) -> None:
    check(
        all(least <= range(0, own).stop < 2**31 for own in sizes),
        f"{name} must be at least {least}, but is {list(sizes)}",
    )


def check_map(
    name: str, input: Tensor, ranks: Sequence[int] = (4,), pictures: bool = False, labels: bool = False
) -> None:
    check(input.dim() in ranks, f"{name} must have {' or '.join(map(str, ranks))} axes, but has {input.dim()}")
    check(min(input.shape[2:]) > 0, f"{name} must not have an empty map, but has the shape {list(input.shape)}")
    is_taken = input.is_floating_point() or (pictures and str(input.dtype) in PICTURES) or labels
    check(is_taken, f"{name} must be floating, but is {input.dtype}")


def operator(function: _F) -> _F:
    """Names the operator in its errors, and keeps autocast from lowering its coordinates."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        tensors = [own for own in tree_leaves(arguments) if isinstance(own, Tensor)]
        try:
            check(not any(own.is_complex() for own in tensors), "its tensors must be real")
            with torch.autocast("cuda" if tensors[0].is_cuda else "cpu", enabled=False):
                return function(*arguments, **keywords)
        except _Refusal as refusal:
            raise ArgumentError(f"{function.__name__}: {refusal}") from None

    return call  # type: ignore[return-value]


def widened(features: Tensor, *others: Any) -> list[Any]:
    """All in the type that is computed in."""
    dtype = torch.float64 if features.dtype == torch.float64 else torch.float32
    return [own if own is None else own.to(dtype) for own in (features, *others)]


def zeros_from(shape: Sequence[int], *arguments: Tensor | None) -> Tensor:
    """A result without work, through which the arguments still get their gradients."""
    first, *others = (own.flatten()[:0].sum() for own in widened(*arguments) if own is not None)  # type: ignore[arg-type]
    return sum(others, first).expand(*shape).clone()


def like(features: Tensor, result: Tensor, contiguous: bool = False) -> Tensor:
    """In their type and their format."""
    if result.is_floating_point() and not features.is_floating_point() and features.dtype != torch.bool:
        limits = torch.iinfo(features.dtype)
        result = result.nan_to_num(0).round().clamp(limits.min, limits.max)
    is_interleaved = features.stride(1) == 1 < features.size(1) and max(features.shape[2:]) > 1 and not contiguous
    result = result.to(features.dtype)
    return result.movedim(1, -1).contiguous().movedim(-1, 1) if is_interleaved else result.contiguous()
