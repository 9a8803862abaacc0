"""Exporting a function to ONNX, and running the file."""

import io

import onnx
import onnxruntime
import torch

from support.descriptions import Wrapper, dynamic_sizes


def export(model, traced, other, exporter, **options):
    """A function that runs the exported model in onnxruntime. Sizes in which the two inputs differ are dynamic."""
    names, sizes = [f"in{i}" for i in range(len(traced))], dynamic_sizes(traced, other)
    model, options = Wrapper(model).eval(), {"opset_version": 20} | options
    if exporter == "torchscript":
        file = io.BytesIO()
        axes = {
            name: {axis: f"{name}_{axis}" for axis, size in enumerate(own) if size}
            for name, own in zip(names, sizes, strict=True)
        }
        torch.onnx.export(model, traced, file, dynamo=False, input_names=names, dynamic_axes=axes, **options)
        proto = onnx.load_from_string(file.getvalue())
    elif exporter == "dynamo":
        proto = torch.onnx.export(
            model, traced, dynamo=True, dynamic_shapes=(sizes,), input_names=names, verbose=False, **options
        ).model_proto
    else:
        program = torch.export.export(model, traced, dynamic_shapes=(sizes,))
        proto = torch.onnx.export(program, input_names=names, verbose=False, **options).model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def call(*inputs):
        feeds = {entry.name: inputs[names.index(entry.name)].contiguous().numpy() for entry in session.get_inputs()}
        return [torch.from_numpy(result) for result in session.run(None, feeds)]

    call.kinds = [node.op_type for node in proto.graph.node]
    return call
