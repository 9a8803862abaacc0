"""InternImage's extension."""

import importlib.util
import sys
import traceback
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from foveal._adapters._extensions.aggregation import Window
from foveal._imports import after_import
from foveal._stand_in import StandIn

_VERSION = "1.1"  # the first that takes remove_center
_EXTENSION = StandIn("DCNv3")


def _by_group(window: Window, offset: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return offset.unflatten(3, (window.groups, window.taps, 2)), mask.unflatten(3, (window.groups, window.taps))


@_EXTENSION.serves("deform_aggregate")
def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> Tensor:
    """After the window come im2col_step and, from version 1.1 on, remove_center."""
    window = Window(*options[:11], *options[12:])
    return window.aggregate(input, *_by_group(window, offset, mask))


@_EXTENSION.serves("deform_aggregate")
def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *options: Any) -> list[Tensor]:
    """Here the result's gradient comes before im2col_step."""
    window = Window(*options[:11], *options[13:])
    return [own.flatten(3) for own in window.aggregate_back(options[11], input, *_by_group(window, offset, mask))]


def _add_distribution() -> None:
    resources = sys.modules["pkg_resources"]
    if hasattr(resources, "working_set"):
        own = resources.Distribution(__file__, project_name="DCNv3", version=_VERSION)
        resources.working_set.add(own, insert=False, replace=True)


def _get_distribution(name: str) -> SimpleNamespace:
    return SimpleNamespace(
        version=_VERSION if name == "DCNv3" else importlib.import_module("importlib.metadata").version(name)
    )


@_EXTENSION.prepares
def _declare_version(_: ModuleType) -> None:
    """Its caller asks pkg_resources for the installed version, and setuptools no longer has that module.

    Then the caller gets one that answers this question. It goes again, because other libraries test
    for it.
    """
    callers = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if "pkg_resources" in frame.f_code.co_names]
    if callers and "pkg_resources" not in sys.modules and importlib.util.find_spec("pkg_resources") is None:
        sys.modules["pkg_resources"] = own = ModuleType("pkg_resources")
        vars(own).update(get_distribution=_get_distribution)
        caller = callers[0].f_globals.get("__spec__")
        if caller is not None and getattr(caller, "_initializing", False):
            after_import(caller.name, lambda: sys.modules.__delitem__("pkg_resources"))
    else:
        after_import("pkg_resources", _add_distribution)


PATCHES = [_EXTENSION]
