"""Writes random calls of every operator into a folder, with what its plain reference gives, for replay.cpp.

They are the sweep's, over types, layouts and options, and the property tests', with hostile coordinates.
"""

import importlib
import itertools
import random
import shutil
import sys
import warnings
from pathlib import Path

import torch

import foveal
from support import ROOT, value_and_gradients
from support.descriptions import Wrapper, descriptions
from support.torchscript import trace

# An operator's benchmark has the name of its tests' folder, so the descriptions come first and then make room.
for _folder in descriptions():
    del sys.modules[_folder]
sys.path.insert(0, str(ROOT / "benchmarks"))
from measure import agrees, seeded_inputs  # noqa: E402
from peers import PYTORCH  # noqa: E402

CALLS_OF_EACH = 12
MOST_ELEMENTS = 40_000  # emulation is slow
NOISE = 1e-6  # which a reference may have where the answer is 0


def reference(expected, here):
    """The values, their tolerance, and how many may miss it: about those that rounding moves across a pixel here."""
    rounding = torch.finfo(here.dtype).eps if here.is_floating_point() else 0
    scale = float(expected.double().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    tolerance = max(2 * rounding, 1e-4) * scale + NOISE if rounding else 0.0
    misses = int((~torch.isclose(here.double(), expected.double(), 0, tolerance, equal_nan=True)).sum())
    is_picture = here.dtype in (torch.uint8, torch.bool)
    return [expected.double().contiguous(), tolerance, 2 * misses + is_picture * (1 + here.numel() // 1000)]


def save(path, name, description, call, inputs, wrt, expected):
    here = value_and_gradients(call, inputs, wrt)
    for ours, theirs in zip(here, expected, strict=True):
        is_noise = torch.allclose(ours.double(), theirs.double(), atol=NOISE)
        assert is_noise or agrees(ours.nan_to_num(0), theirs.nan_to_num(0), 2e-2), name
    routes = [
        [[n for n in route if route[n] == way] for way in (True, False)] for route in description.routes_on("cpu")
    ]
    ones = torch.ones_like(here[0], dtype=here[0].dtype if wrt else torch.float32)
    data = {
        "name": name,
        "inputs": [x.detach() for x in inputs],
        "wrt": list(wrt),
        "cotangent": value_and_gradients(torch.clone, [ones])[1],
        "routes": routes,
        "references": [reference(*pair) for pair in zip(expected, here, strict=True)],
    }
    torch.save(data, path.with_suffix(".data"))
    trace(Wrapper(call), tuple(inputs), check_trace=False).save(str(path.with_suffix(".pt")))


def small_calls(suite):
    draw = random.Random(0)
    while True:
        workload = suite.random_call(draw)
        inputs = seeded_inputs(workload)
        if max(x.numel() for x in inputs) <= MOST_ELEMENTS and workload.call(foveal, *inputs).numel() <= MOST_ELEMENTS:
            yield workload, inputs


def record_sweep(folder, operator, suite):
    for number, (workload, inputs) in enumerate(itertools.islice(small_calls(suite), 2 * CALLS_OF_EACH)):
        peer = workload.for_pytorch().call
        expected = value_and_gradients(lambda *x, peer=peer: peer(PYTORCH, *x), inputs, workload.wrt)

        def call(*tensors, workload=workload):
            return workload.call(foveal, *tensors)

        path = folder / f"{operator}_{number}"
        save(path, workload.name, descriptions()[operator], call, inputs, workload.wrt, expected)


def record_hostile(folder, name, description):
    for seed in range(CALLS_OF_EACH):
        torch.manual_seed(seed)
        case = description.draws[name](random.Random(seed))
        if case.call(*case.inputs).numel() == 0 or case.inputs[0].numel() == 0:  # which the peers refuse
            continue

        def known(function, case=case):
            return lambda *tensors: function(*tensors).masked_fill(case.is_unknown, 0)

        wrt, tamed = [0] if case.has_peer_gradient else [], [case.inputs[0], case.tamed, *case.inputs[2:]]
        expected = value_and_gradients(known(case.peer), tamed, wrt)
        save(folder / f"hostile_{name}_{seed}", name, description, known(case.call), case.inputs, wrt, expected)


def main(folder):
    warnings.simplefilter("ignore")  # of tracing
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for operator, description in descriptions().items():
        record_sweep(folder, operator, importlib.import_module(operator).SUITE)
        for name in description.draws:
            record_hostile(folder, name, description)
    (folder / "index").write_text("\n".join(sorted(path.stem for path in folder.glob("*.data"))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
