"""ONNX export. The mappings are loaded and registered only when an exporter is imported, to keep import fast."""

import importlib

from foveal._features import optional
from foveal._imports import after_import


@optional("ONNX export with dynamo=False")
def _register_with_torchscript() -> None:
    importlib.import_module("foveal._onnx.torchscript").register()


@optional("ONNX export with dynamo=True")
def _register_with_dynamo() -> None:
    importlib.import_module("foveal._onnx.dynamo").register()


def register() -> None:
    after_import("torch.onnx", _register_with_torchscript)
    after_import("onnxscript.function_libs.torch_lib.ops", _register_with_dynamo)
