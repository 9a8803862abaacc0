"""ONNX export. The mappings are loaded and registered only when an exporter is imported, to keep import fast."""

import importlib
import sys
from types import ModuleType

import torch

from foveal._features import lost, optional
from foveal._imports import after_import
from foveal._library import TORCH_VERSION

LOWEST_OPSET = 16
_TRACED, _DYNAMO = "ONNX export with dynamo=False", "ONNX export with dynamo=True"


@optional(_TRACED)
def _register_with_torchscript() -> None:
    importlib.import_module("foveal._onnx.torchscript").register()


@optional(_DYNAMO)
def _register_with_dynamo() -> None:
    importlib.import_module("foveal._onnx.dynamo").register()


def register() -> None:
    after_import("torch.onnx", _register_with_torchscript)
    after_import("onnxscript.function_libs.torch_lib.ops", _register_with_dynamo)


def tracing_exporters(name: str) -> ModuleType:
    """One of its private modules, by its name up to torch 2.8."""
    is_moved = TORCH_VERSION >= (2, 9)
    path = f"_internal.torchscript_exporter.{name.removeprefix('_internal.')}" if is_moved else name
    return importlib.import_module(f"torch.onnx.{path}")


def is_in_export() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def takes_mappings() -> bool:
    """Whether the graph that is being recorded is for an ONNX export that can translate foveal's operators."""
    if not is_in_export():
        return False
    if not torch.jit.is_tracing():
        return _DYNAMO not in lost
    with optional("faster ONNX files with dynamo=False"):
        return _TRACED not in lost and tracing_exporters("_globals").GLOBALS.export_onnx_opset_version >= LOWEST_OPSET
    return False
