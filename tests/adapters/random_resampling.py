"""Seeded random calls of interpolate, and of the functions that resample scans and masks."""

import importlib
import math
import sys
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.functional import interpolate

from adapters.random_calls import Call, features, floating, sides


def smooth(channels, shape):
    coarse = torch.randn(1, channels, *[5] * len(shape), dtype=torch.float64)
    return interpolate(coarse, shape, mode="bilinear" if len(shape) == 2 else "trilinear")[0]


def label_map(draw, shape):
    return smooth(draw.choice([2, 5]), shape).argmax(0) - draw.choice([0, 1])


def spoiled(draw, pixels):
    if pixels.is_floating_point() and draw.random() < 0.1:
        pixels[tuple(draw.randrange(n) for n in pixels.shape)] = draw.choice([math.nan, math.inf])
    return pixels


def in_any_form(draw, tensor, may_swap=True):
    """As the arrays that people have."""
    array, form = tensor.numpy().copy(), draw.randrange(9)
    array.flags.writeable = form != 0
    forms = {
        1: np.asfortranarray,
        2: lambda own: own.astype(own.dtype.newbyteorder()) if may_swap else own,
        3: lambda own: own[::-1].copy()[::-1],
        4: lambda own: np.repeat(own, 2, -1)[..., ::2],
    }
    return forms.get(form, np.asarray)(array)


def on_array(function, array, **options):
    """`function(array)` must not change its argument."""

    def call(tensor):
        result = function(array)
        assert np.array_equal(array, tensor, equal_nan=True)
        return torch.from_numpy(result.astype(result.dtype.newbyteorder("="), copy=False))

    return Call(call, [torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))], has_gradients=False, **options)


def interpolation(mode, rank, antialias=False, is_backward=False):
    def make(draw, _):
        takes_bytes = not is_backward and mode not in ("trilinear", "area")
        dtype = torch.uint8 if takes_bytes and draw.random() < 0.3 else floating(draw)
        shape = sides(draw, rank, 40, 90) if rank == 2 else sides(draw, rank, 17, 26)
        x = features(draw, draw.randint(1, 2), draw.choice([1, 3, 9]), *shape, dtype=torch.float64)
        options = {"size": [draw.choice([n, 2 * n, n // 2, draw.randint(1, 3 * n)]) for n in shape]}
        if draw.random() < 0.4:
            options = {"scale_factor": [draw.choice([0.5, 1, 1.01, 2, 3, draw.uniform(0.3, 3)]) for _ in shape]}
        if "linear" in mode or mode == "bicubic":
            options |= {"align_corners": draw.random() < 0.3, "antialias": antialias}
        x = (255 * x).to(dtype)
        return Call(
            lambda x: interpolate(x, mode=mode, **options),
            [x],
            mode.startswith("nearest"),
            has_tangents=mode != "area",
            rounds_twice=True,
        )

    return make


def in_scipy(arguments):
    """`arguments(draw, shape)` makes those after the input."""

    def make(draw, function):
        shape = draw.choice([sides(draw, 2, 230, 260), sides(draw, 3, 37, 45), [*sides(draw, 2, 130, 150), 3]])
        order, dtype = (
            draw.choice([0, 1, 3]),
            draw.choice([torch.float32, torch.float64, torch.uint8, torch.int16, torch.int32]),
        )
        pixels = torch.rand(shape) * 255 - (dtype != torch.uint8) * 99
        mode = draw.choice(
            ["constant", "constant", "nearest", "reflect", "mirror", "grid-constant", "grid-wrap", "wrap"]
        )
        options = {
            "order": order,
            "mode": mode,
            "cval": draw.choice([0, 0, 7, math.nan if dtype.is_floating_point else 300]),
        }
        options |= {"output": draw.choice([None] * 5 + [np.float32, np.float64, np.uint8])} | arguments(draw, shape)
        array = in_any_form(draw, spoiled(draw, pixels.to(dtype)))
        return on_array(lambda x: function(x, **options), array, is_exact=order == 0, levels=1)

    return make


def steps(draw, shape, choices):
    """A colour channel stays as it is."""
    return [choices[0] if n == 3 else draw.choice(choices) for n in shape]


def zooming(draw, shape):
    return {"zoom": steps(draw, shape, [1, 2, 0.5, draw.uniform(0.8, 1.6), 1.5]), "grid_mode": draw.random() < 0.5}


def shifting(draw, shape):
    return {"shift": steps(draw, shape, [0, 0.5, -3, -2.5, draw.uniform(-20, 20), 61.5])}


def transforming(draw, shape):
    scales, offset = steps(draw, shape, [1, 0.5, 2, -1, draw.uniform(0.5, 2)]), shifting(draw, shape)["shift"]
    turned = np.eye(len(shape)) + 0.3 * torch.randn(len(shape), len(shape)).double().numpy()
    return {"matrix": draw.choice([np.array(scales), np.diag(scales), turned, turned]), "offset": offset}


def turning(draw, shape):
    axes = draw.choice([(1, 0), (0, 1), (-1, 0), (-2, -1)]) if shape[-1] > 3 else (1, 0)
    return {"angle": draw.choice([90, 45, 180, draw.uniform(-180, 180)]), "axes": axes, "reshape": draw.random() < 0.5}


def at_points(draw, shape):
    points = np.indices(shape) + 4 * torch.randn(len(shape), *shape).numpy()
    points = np.round(2 * points) / 2 if draw.random() < 0.3 else points
    points = points.reshape(len(shape), -1) if draw.random() < 0.3 else points
    return {"coordinates": points.astype(draw.choice([np.float32, np.float64]))}


def new_shape(draw, shape):
    return [draw.choice([n, 2 * n, n // 2, draw.randint(n // 3, 2 * n)]) for n in shape]


def label_resizing(draw, function):
    shape = [2 * n for n in sides(draw, draw.choice([2, 3]), 4, 16)]
    labels = label_map(draw, shape).to(draw.choice([torch.int8, torch.int16, torch.int64, torch.float64]))
    size, order = new_shape(draw, shape), draw.choice([0, 1, 1])
    return on_array(
        lambda x: function(x, size, order), in_any_form(draw, labels, False), is_exact=order == 0, are_labels=True
    )


def scan_resampling(draw, function):
    shape, is_seg, thick = sides(draw, 3, 6, 24), draw.random() < 0.3, draw.choice([None, None, 0, 1, 2])
    noisy = smooth(2, shape) + torch.rand(2, *shape)
    data = (
        label_map(draw, shape)[None].short()
        if is_seg
        else spoiled(draw, noisy.to(draw.choice([torch.float16, torch.float32, torch.float64])))
    )
    options = (
        new_shape(draw, shape),
        is_seg,
        thick,
        draw.choice([0, 1] if is_seg else [0, 1, 3, 3]),
        thick is not None,
        draw.choice([0, 0, 1, 3]),
    )
    return on_array(lambda x: function(x, *options), in_any_form(draw, data), are_labels=is_seg)


def export_arguments(draw, classes, shape, size):
    """All but the logits."""
    handling = importlib.import_module("nnunetv2.utilities.label_handling.label_handling")
    plans = importlib.import_module("nnunetv2.utilities.plans_handling.plans_handler")
    names, order = {"background": 0} | {str(n): n for n in range(1, classes)}, None
    if draw.random() < 0.3:
        names, order = (
            {"background": 0} | {str(n): list(range(n, classes + 1)) for n in range(1, classes + 1)},
            list(range(1, classes + 1)),
        )
    options = {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None}
    configuration = plans.ConfigurationManager(
        {
            "architecture": {},
            "spacing": [draw.choice([1, 1, 5]), 1, 1],
            "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
            "resampling_fn_probabilities_kwargs": options,
        }
    )
    properties = {
        "spacing": [old / new for old, new in zip(shape, size, strict=True)],
        "shape_after_cropping_and_before_resampling": size,
        "shape_before_cropping": [n + 2 for n in size],
        "bbox_used_for_cropping": [[1, n + 1] for n in size],
    }
    return (
        SimpleNamespace(transpose_forward=[0, 1, 2], transpose_backward=[0, 1, 2]),
        configuration,
        handling.LabelManager(names, order),
        properties,
    )


def exporting(draw, function):
    shape, classes = sides(draw, 3, 10, 24), draw.randint(2, 6)
    others = export_arguments(draw, classes, shape, new_shape(draw, shape))
    logits = spoiled(draw, smooth(classes, shape).to(draw.choice([torch.float16, torch.float32])))
    return Call(
        lambda x: torch.from_numpy(function(x, *others, False, 1)), [logits], has_gradients=False, are_labels=True
    )


def label_augmentation(draw, function):
    shape, padding = (
        sides(draw, draw.choice([2, 3]), 12, 30),
        draw.choice(["zeros", "constant", "border", "reflection"]),
    )
    options = {"p_rotation": draw.choice([0, 1]), "p_scaling": 1, "scaling": draw.choice([(0.7, 1.4), 2, 1])}
    options |= {"border_mode_seg": padding, "padding_value_seg": -1, "bg_style_seg_sampling": draw.random() < 0.5}
    transform = sys.modules[function.__module__].SpatialTransform(sides(draw, len(shape), 10, 30), 0, False, **options)
    labels = torch.stack([label_map(draw, shape) for _ in range(draw.randint(1, 2))]).short()
    np.random.seed(draw.randrange(1000))
    parameters = transform.get_parameters(image=labels)
    return Call(lambda x: function(transform, x, **parameters), [labels], has_gradients=False, are_labels=True)


def scan_for_monai(draw, is_labels):
    shape = draw.choice([sides(draw, 2, 270, 300), sides(draw, 3, 42, 50)])
    pixels = label_map(draw, shape)[None] if is_labels else smooth(draw.choice([1, 2]), shape) + 0.1 * torch.rand(shape)
    return spoiled(
        draw, pixels.to(draw.choice([torch.float32, torch.float32, torch.float64, *[torch.int16] * is_labels]))
    )


def with_meta(draw, pixels):
    affine = torch.diag(torch.tensor([*(draw.choice([1, 1, 2, 0.8, -1.5]) for _ in range(3)), 1], dtype=torch.float64))
    if draw.random() < 0.3:
        affine[:2] = torch.tensor([[0.8, -0.6], [0.6, 0.8]], dtype=torch.float64) @ affine[:2]
    return (
        sys.modules["monai.data"].MetaTensor(pixels, affine=affine, meta={"name": "scan"})
        if draw.random() < 0.8
        else pixels
    )


def in_monai(transform_of):
    """`transform_of(draw, transforms, rank, **modes)`"""

    def make(draw, _):
        mode, seed = draw.choice(["bilinear", "nearest"]), draw.randrange(1000)
        pixels, padding = scan_for_monai(draw, mode == "nearest"), draw.choice(["zeros", "border", "reflection"])
        image = with_meta(draw, pixels)
        transform = transform_of(
            draw, sys.modules["monai.transforms"], pixels.dim() - 1, mode=mode, padding_mode=padding
        )

        def call(_):
            if hasattr(transform, "set_random_state"):
                transform.set_random_state(seed)
            return transform({"a": image, "b": image})["b"] if hasattr(transform, "keys") else transform(image)

        return Call(call, [pixels], has_gradients=False, are_labels=mode == "nearest")

    return make


def spacing(draw, transforms, rank, **modes):
    pixdim = [draw.choice([0.5, 1, 0.8, 0.4, draw.uniform(0.6, 1.1)]) for _ in range(rank)]
    return transforms.Spacing(
        pixdim, align_corners=draw.random() < 0.3, dtype=draw.choice([np.float64, np.float32]), **modes
    )


def rotation(draw, transforms, rank, **modes):
    angles = [draw.choice([0, math.pi / 2, draw.uniform(-1, 1), draw.uniform(-1, 1)]) for _ in range(2 * rank - 3)]
    options = draw.random() < 0.5, *modes.values(), draw.random() < 0.3, draw.choice([np.float32, np.float64])
    return transforms.Rotate(angles, *options)


def motion(draw, rank):
    """The angles, shears, shifts and scales."""
    return [draw.choice([None, [draw.uniform(0, 0.3)] * n]) for n in (2 * rank - 3, 2, rank, rank)]


def affine(draw, transforms, rank, **modes):
    size = draw.choice([None, sides(draw, rank, 41 if rank == 3 else 260, 50 if rank == 3 else 300)])
    return transforms.Affine(
        *motion(draw, rank), spatial_size=size, normalized=draw.random() < 0.1, image_only=True, **modes
    )


def random_affine(draw, transforms, rank, **modes):
    return transforms.RandAffine(
        0.8, *motion(draw, rank), draw.choice([None, [262, 271] if rank == 2 else [44] * 3]), **modes
    )


def random_affine_of_keys(draw, transforms, rank, **modes):
    size = draw.choice([None, [262, 271] if rank == 2 else [44] * 3])
    return transforms.RandAffined(["a", "b"], size, 0.8, *motion(draw, rank), **modes)


def affine_layer(draw, function):
    mode = draw.choice(["bilinear", "nearest"])
    pixels = scan_for_monai(draw, mode == "nearest").to(floating(draw))[None].repeat_interleave(draw.randint(1, 2), 0)
    rank, padding = pixels.dim() - 2, draw.choice(["zeros", "border", "reflection"])
    theta = torch.eye(rank, rank + 1) + draw.choice([0, 0.1]) * torch.randn(len(pixels), rank, rank + 1)
    theta[:, 0, 0] *= draw.choice([1, 0.5, 2])
    options = draw.random() < 0.5, mode, padding, draw.random() < 0.5, draw.random() < 0.5
    layer = sys.modules[function.__module__].AffineTransform(None, *options)
    return Call(
        lambda *t: function(layer, *t), [pixels, theta.to(pixels)], has_gradients=False, are_labels=mode == "nearest"
    )


def filtering(draw, function):
    pixels = scan_for_monai(draw, False)[None]
    kernels = [torch.rand(draw.choice([1, 3, 21, 61])) for _ in pixels.shape[2:]]
    image = with_meta(draw, pixels)
    return Call(lambda _: function(image, kernels), [pixels], has_gradients=False)


def speckled(draw):
    shape = sides(draw, draw.choice([2, 3]), 5, 25)
    return torch.where(torch.rand(shape) < 0.3, torch.randint(4, shape), label_map(draw, shape))


def largest_mask(draw, function):
    mask, options = speckled(draw) == 1, (draw.choice([None, 1, 2]), draw.choice([1, 1, 5]))
    if draw.random() < 0.3:
        return on_array(lambda x: function(x, *options), mask.numpy(), is_exact=True)
    return Call(lambda x: function(x, *options), [mask], is_exact=True)


def largest_components(draw, function):
    options = draw.choice([None, [1, 3]]), None, True, draw.choice([None, 1]), draw.choice([1, 1, 5])
    transform = sys.modules[function.__module__].KeepLargestConnectedComponent(*options)
    labels = speckled(draw)[None].to(draw.choice([torch.float32, torch.int64]))
    image = with_meta(draw, labels)

    def call(_):
        given = image.clone()
        result = function(transform, given)
        assert torch.equal(given, result)  # it works in place
        return result

    return Call(call, [labels], is_exact=True, has_gradients=False)


def yolo_masks(draw, function):
    count, shape = draw.choice([2, 3, 52]), sides(draw, 2, 256, 300)
    corners = torch.rand(count, 2) * 250 - 10
    boxes = torch.cat([corners, corners + 100 * torch.rand(count, 2)], 1)
    boxes = boxes.round() if draw.random() < 0.3 else boxes
    tensors = [spoiled(draw, smooth(4, sides(draw, 2, 20, 50)).float()), torch.randn(count, 4), boxes]
    options = [] if "native" in function.__name__ else [draw.random() < 0.8]
    return Call(lambda *t: function(*t, shape, *options), tensors, has_gradients=False, are_labels=True)


def sam_masks(draw, function):
    logits = spoiled(draw, smooth(6, sides(draw, 2, 20, 40)).to(floating(draw))).unflatten(0, (2, 3))
    sizes = [draw.choice([list, torch.tensor, np.array])([sides(draw, 2, 100, 300)])]
    sizes += [[[draw.randint(100, 200), 200]]] if ".sam." in function.__module__ else []
    processor, options = (
        SimpleNamespace(pad_size={"height": 200, "width": 200}),
        {"mask_threshold": draw.choice([0, 0.3])},
    )
    options["binarize"] = is_binary = draw.random() < 0.8
    return Call(
        lambda x: function(processor, [x], *sizes, **options)[0], [logits], has_gradients=False, are_labels=is_binary
    )


def semantic_maps(draw, function):
    logits = spoiled(draw, smooth(2 * 9, sides(draw, 2, 10, 40)).to(floating(draw))).unflatten(0, (2, 9))
    sizes = [tuple(sides(draw, 2, 120, 200)) for _ in logits]
    return Call(
        lambda x: function(None, SimpleNamespace(logits=x), sizes)[1], [logits], has_gradients=False, are_labels=True
    )


INTERPOLATIONS = {
    **{f"upsample_nearest{rank}d": ("nearest", rank) for rank in (2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": ("area", rank) for rank in (2, 3)},
    **{f"upsample_{mode}2d": (mode, 2) for mode in ("bilinear", "bicubic")},
    **{f"_upsample_{mode}2d_aa": (mode, 2, True) for mode in ("bilinear", "bicubic")},
    "upsample_trilinear3d": ("trilinear", 3),
}
DRAWS = {
    **{f"aten::{name}": interpolation(*kind) for name, kind in INTERPOLATIONS.items()},
    **{f"aten::{name}_backward": interpolation(*kind, is_backward=True) for name, kind in INTERPOLATIONS.items()},
    "scipy zoom": in_scipy(zooming),
    "scipy shift": in_scipy(shifting),
    "scipy affine_transform": in_scipy(transforming),
    "scipy rotate": in_scipy(turning),
    "scipy map_coordinates": in_scipy(at_points),
    "resize_segmentation": label_resizing,
    "resample_data_or_seg": scan_resampling,
    "convert_predicted_logits_to_segmentation_with_correct_shape": exporting,
    "SpatialTransform._apply_to_segmentation": label_augmentation,
    "spatial_resample": in_monai(spacing),
    "monai rotate": in_monai(rotation),
    "Affine.__call__": in_monai(affine),
    "RandAffine.__call__": in_monai(random_affine),
    "RandAffined.__call__": in_monai(random_affine_of_keys),
    "AffineTransform.forward": affine_layer,
    "separable_filtering": filtering,
    "get_largest_connected_component_mask": largest_mask,
    "KeepLargestConnectedComponent.__call__": largest_components,
    "process_mask": yolo_masks,
    "process_mask_native": yolo_masks,
    "post_process_masks": sam_masks,
    "post_process_semantic_segmentation": semantic_maps,
}
