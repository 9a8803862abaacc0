"""Running a function with other values for some of the names that it reads."""

from types import FunctionType
from typing import Any


def rebound(function: Any, **names: Any) -> Any:
    """A copy of a function, for which these global names have other values."""
    copy = FunctionType(function.__code__, function.__globals__ | names, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class Overlay:
    """Stands for an object or a module, except in some attributes."""

    def __init__(self, base: Any, /, **attributes: Any) -> None:
        vars(self).update(attributes, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._base, name, value)
