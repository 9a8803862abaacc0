"""ONNX export. Each exporter learns foveal's operators when it is imported itself, so foveal's import pays nothing."""

import importlib

from foveal._imports import after_import


def register() -> None:
    after_import("torch.onnx", lambda: importlib.import_module("foveal._onnx.torchscript").register())
    after_import(
        "onnxscript.function_libs.torch_lib.ops", lambda: importlib.import_module("foveal._onnx.dynamo").register()
    )
