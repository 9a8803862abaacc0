"""Compares a replacement with its original, on the calls that random_calls.py draws."""

import contextlib
import importlib
import os
import random
from collections import Counter
from unittest import mock

import torch
from torch.autograd import forward_ad

import foveal
from adapters import random_calls, random_losses, random_resampling
from foveal._accelerate.patches import Operator
from support.adapters import faults_in, import_monai, keep_libraries_offline

DRAWS = random_calls.DRAWS | random_losses.DRAWS | random_resampling.DRAWS


def import_original(patch):
    keep_libraries_offline()
    # Ultralytics' import sets the threads of all later processes, and replaces torch.save. mmcv's needs its stand-in.
    with mock.patch.dict(os.environ), mock.patch.object(torch, "save", torch.save):
        if patch.library == "monai":
            return import_monai(patch.module)
        if patch.library != "mmcv":
            return importlib.import_module(patch.module)
        with foveal.accelerate(only="mmcv"):
            return importlib.import_module(patch.module)


def outcomes(call, function):
    """By name. A tensor that backward() reaches without a gradient gets an empty one, and one that it misses none."""
    found = {"value": function(*call.tensors)}
    if not (call.has_gradients and found["value"].is_floating_point()):
        return found
    generator = torch.Generator().manual_seed(0)
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in call.tensors]
    for index, x in enumerate(inputs):
        if x.requires_grad:
            x.register_hook(lambda g, i=index: found.update({f"gradient {i}": torch.empty(0) if g is None else g}))
    result = function(*inputs)
    result.backward(torch.randn(result.shape, generator=generator).to(result))
    if call.has_tangents:
        with forward_ad.dual_level():
            moves = [torch.randn(x.shape, generator=generator).to(x) for x in call.tensors]
            try:
                duals = map(forward_ad.make_dual, (x.contiguous() for x in call.tensors), moves)
                found["tangent"] = forward_ad.unpack_dual(function(*duals)).tangent
            except NotImplementedError:  # older versions of torch have none for grid_sample
                pass
    return found


def metadata_of(value):
    """That of a MetaTensor, without the identities of the transforms that it has been through."""
    if isinstance(value, dict):
        return {key: metadata_of(own) for key, own in value.items() if key != "id"}
    return [*map(metadata_of, value)] if isinstance(value, (list, tuple)) else (type(value), repr(value))


def assert_same(call, actual, expected):
    assert actual.keys() - {"tangent"} == expected.keys() - {"tangent"}
    got, want = actual["value"], expected["value"]
    assert (type(got), metadata_of(vars(got))) == (type(want), metadata_of(vars(want)))
    assert (got.dtype, got.shape, got.requires_grad) == (want.dtype, want.shape, want.requires_grad)
    assert want.numel() == 0 or got.squeeze().stride() == want.squeeze().stride()
    assert want._is_view() or not got._is_view()
    if call.are_labels and not call.is_exact:
        assert ((got != want) & ~(got.isnan() & want.isnan())).sum() <= 1 + want.numel() / 10_000
        return
    is_rounded = want.dtype == torch.uint8 or (call.levels and not want.is_floating_point())
    if is_rounded and not call.rounds_twice:  # A level differs only near a tie. Truncating would lower half of them.
        assert abs(float((got.double() - want).sum())) <= 3 + 0.05 * want.numel()
    is_double = call.tensors[0].dtype == want.dtype == torch.float64
    for name, want in expected.items():
        largest = float(want.double().nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
        # Some originals round their constants to float32.
        error = (
            1
            if is_rounded
            else (2e-5 if is_double else 1e-3 if want.dtype == torch.float16 else 5e-4) * max(largest, 0.1)
        )
        torch.testing.assert_close(
            actual[name].double(),
            want.double(),
            rtol=0,
            atol=0 if call.is_exact and name == "value" else error,
            equal_nan=True,
            msg=lambda words, name=name: f"{name}: {words}",
        )


@contextlib.contextmanager
def successes_of(patch):
    """Several patches count under one operator. For a function, this list has whether its own has served a call."""
    if isinstance(patch, Operator):
        yield []
        return
    serve, successes = patch.serve, [False]

    def serve_and_note(*arguments, **keywords):
        result, successes[0] = serve(*arguments, **keywords), True
        return result

    with mock.patch.object(patch, "serve", serve_and_note):
        yield successes


def assert_same_as_original(patch, wanted=30):
    """Draws calls until foveal has served so many. Those that it leaves are compared too."""
    module, served, reasons = import_original(patch), 0, Counter()
    if isinstance(patch, Operator):
        make, function = DRAWS[patch.original], None
    else:
        keys = f"{patch.library} {patch.name}", patch.name, patch.name.rpartition(".")[2]
        make, function = next(DRAWS[key] for key in keys if key in DRAWS), module
        for part in patch.name.split("."):
            function = getattr(function, part)
    for seed in range(5 * wanted):
        if served == wanted:
            break
        torch.manual_seed(seed)
        call = make(random.Random(seed), function)
        torch.manual_seed(seed)
        expected = outcomes(call, call.original or call.function)
        with foveal.accelerate(only=["torch", patch.library]) as acceleration, successes_of(patch) as successes:
            torch.manual_seed(seed)
            actual = outcomes(call, call.function)
        report = acceleration.report()
        assert not faults_in(report)
        served += all(successes) and report.operators.get(patch.operators[0], foveal.Tally()).calls > 0
        reasons.update(reason for tally in report.operators.values() for reason in tally.left)
        try:
            assert_same(call, actual, expected)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    assert served == wanted, reasons
