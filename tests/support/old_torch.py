"""What torch 2.7 cannot do. docs/installing.md tells users."""

import os
import re

import torch

IS_OLD = torch.__version__ < "2.9"
_LIMITS = {
    "the exporter with dynamo=True works at opset 18 alone": (
        r"other_sizes\[(deform_conv[23]d|grid_sample\w*_volume|warp_volume)-(dynamo|program)\]"
        r"|(modules_with_parameters_and_lists_of_boxes|bicubic_volume_is_refused|padding_and_uneven_points)\[dynamo\]"
        r"|low_opset_is_refused_by_name\[dynamo-grid_sample_volume"
    ),
    "torch.export fixes an integer argument, and bounds a size that is sliced or capped": (
        "one_graph_for_any_boxes|holds_foveal_only_where_torchvision|post_processing_compiles_and_exports"
    ),
    "fx cannot write an annotation such as `int | None`": r"options_may_be_traced_too\[deform_conv",
    "vmap loops over a composite operator": r"vmap_calls_each_operator_once\[splat_weighted",
}


def limit_for(test_name):
    return next((reason for reason, tests in _LIMITS.items() if IS_OLD and re.search(tests, test_name)), None)


def capture_dynamic_lengths():
    """In this process and its children. From torch 2.9, fullgraph=True implies it."""
    if IS_OLD:
        os.environ["TORCHDYNAMO_CAPTURE_DYNAMIC_OUTPUT_SHAPE_OPS"] = "1"
        torch._dynamo.config.capture_dynamic_output_shape_ops = True
