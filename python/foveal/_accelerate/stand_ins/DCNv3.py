"""InternImage's extension."""

import importlib
import sys
import traceback
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from foveal._accelerate.stand_in import StandIn
from foveal._accelerate.stand_ins._shared.aggregation import with_dcnv3
from foveal._imports import after_import

_VERSION = "1.1"  # the first that takes remove_center
_EXTENSION = with_dcnv3(StandIn("DCNv3"))


def _add_distribution() -> None:
    resources = sys.modules["pkg_resources"]
    if hasattr(resources, "working_set"):
        own = resources.Distribution(__file__, project_name="DCNv3", version=_VERSION)
        resources.working_set.add(own, insert=False, replace=True)


class _VersionAlone:
    """Imports a pkg_resources that knows only this version. Other libraries that test for it do not find it."""

    @staticmethod
    def _caller() -> FrameType | None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is not globals())
        caller = next((frame for frame in frames if "pkg_resources" in frame.f_code.co_names), None)
        return caller if caller is not None and "DCNv3" in (*caller.f_code.co_names, *caller.f_code.co_consts) else None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name == "pkg_resources" and self._caller() else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        def get_distribution(name: str) -> SimpleNamespace:
            if sys.modules.get(module.__name__) is module:
                del sys.modules[module.__name__]
            return SimpleNamespace(
                version=_VERSION if name == "DCNv3" else importlib.import_module("importlib.metadata").version(name)
            )

        vars(module).update(get_distribution=get_distribution)


@_EXTENSION.prepares
def _declare_version(_: ModuleType) -> None:
    """Its callers ask pkg_resources for the installed version. Recent releases of setuptools lack that module."""
    after_import("pkg_resources", _add_distribution)
    sys.meta_path.append(_VersionAlone())


PATCHES = [_EXTENSION]
