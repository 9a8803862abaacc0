"""Times the host's share of tiny calls on a GPU, with no GPU: host_cost.py BUILD-FOLDER

foveal takes its CUDA path in the simulator, which skips the kernels. The peer runs its CPU kernel, on next to no data.
"""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from cuda_build import simulator_environment

import foveal


def calls(features: torch.Tensor) -> dict[str, Callable[[Any], torch.Tensor]]:
    rois, offset, weight = torch.tensor([[0.0, 0, 0, 1, 1]]), torch.rand(1, 2, 2, 2), torch.rand(4, 4, 1, 1)
    boxes, grid = [rois[:, 1:]], torch.rand(1, 1, 1, 2)
    return {
        "roi_align": lambda library: library.roi_align(features, rois, 1),
        "roi_align of a list": lambda library: library.roi_align(features, boxes, 1),
        "roi_pool": lambda library: library.roi_pool(features, rois, 1),
        "deform_conv2d": lambda library: library.deform_conv2d(features, offset, weight),
        "grid_sample": lambda library: getattr(library, "grid_sample", torch.nn.functional.grid_sample)(
            features, grid, align_corners=False
        ),
    }


def microseconds(name: str, library: Any, with_backward: bool) -> float:
    features = torch.rand(1, 4, 2, 2, requires_grad=with_backward)
    call = calls(features)[name]
    seed = torch.ones_like(call(library))
    run = (lambda: torch.autograd.grad(call(library), features, seed)) if with_backward else (lambda: call(library))
    return 1e4 * min(timeit.repeat(run, number=100, repeat=20))


def main() -> None:
    torch.set_num_threads(1)
    print("| Call | Host's time, µs | The peer's | With backward, µs | The peer's |", "|---|--:|--:|--:|--:|", sep="\n")
    for name in calls(torch.empty(0)):
        times = [microseconds(name, library, both) for both in (False, True) for library in (foveal, torchvision.ops)]
        print(f"| {name} | " + " | ".join(f"{time:.0f}" for time in times) + " |")


if __name__ == "__main__":
    if os.environ.get("FOVEAL_SKIPS_KERNELS"):
        main()
    else:
        environment = os.environ | simulator_environment(Path(sys.argv[1])) | {"FOVEAL_SKIPS_KERNELS": "1"}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=environment).returncode)
