"""ONNX export. Each exporter learns foveal's operators when it is imported itself, so foveal's import pays nothing."""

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
