"""The last back end: the dispatcher's operators, with their schemas' arguments, on the definitions in plain PyTorch."""

from typing import Any

from foveal._plain.operators import boxes, deformable, regions, sampling


def __getattr__(name: str) -> Any:
    for family in (boxes, deformable, regions, sampling):
        if name in vars(family):
            return vars(family)[name]
    raise AttributeError(name)
