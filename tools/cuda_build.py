"""What the tests and the benchmarks read from a build of the CUDA back end."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(importlib.util.find_spec("foveal").origin).parent  # type: ignore[union-attr, arg-type]


class Resources(NamedTuple):
    registers: int
    stack_bytes: int


def simulator_environment(build: Path, folder: str = ".") -> dict[str, str]:
    """The variables under which foveal runs calls on CPU tensors on the simulated GPU."""
    return {"LD_PRELOAD": str((build / "tests/simulator" / folder / "libfoveal_kernels.so").resolve(strict=True))}


def short_name(kernel: str) -> str:
    return re.sub(r"foveal::|cuda::|\(anonymous namespace\)::| ", "", kernel)


def kernel_resources(library: Path = PACKAGE / "lib/libfoveal_kernels.so") -> dict[str, Resources]:
    """For each kernel that the library has for sm_90. cuobjdump comes with the toolkit, and with torch's triton."""
    triton = importlib.util.find_spec("triton")
    beside_triton = triton and triton.origin and Path(triton.origin).with_name("backends") / "nvidia/bin/cuobjdump"
    command = [shutil.which("cuobjdump") or str(beside_triton), "--dump-resource-usage", "-arch", "sm_90"]
    listing = subprocess.run([*command, library], capture_output=True, text=True, check=True).stdout
    listing = subprocess.run(["c++filt"], input=listing, capture_output=True, text=True, check=True).stdout
    found = re.findall(r"Function void foveal::cuda::kernel<(.*?) ?>\(foveal.*\n +REG:(\d+) STACK:(\d+)", listing)
    return {short_name(name): Resources(int(registers), int(stack)) for name, registers, stack in found}
