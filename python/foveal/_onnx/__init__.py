"""ONNX export. The mappings are loaded and registered only when an exporter is imported, to keep import fast."""

import importlib
import sys

import torch

from foveal._features import lost, optional
from foveal._imports import after_import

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


def is_in_export() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def takes_mappings() -> bool:
    """Whether the graph that is being recorded is for an ONNX export that can translate foveal's operators."""
    if not is_in_export():
        return False
    if not torch.jit.is_tracing():
        return _DYNAMO not in lost
    with optional("faster ONNX files with dynamo=False"):
        return _TRACED not in lost and sys.modules["foveal._onnx.torchscript"].current_opset() >= LOWEST_OPSET
    return False
