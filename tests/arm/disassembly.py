"""Confirms that the hot functions of an Arm build hold NEON code."""

import re
import subprocess
import sys
from pathlib import Path

FMA, COMPARE = r"fmla\s+v\d+\.4s", r"fcm\w+\s+v\d+\.4s"
LANE_LOAD = r"(ld1\s+\{v\d+\.[bhsd]\}\[|mov\s+v\d+\.[sd]\[)"
# For a part of a function's name, the instructions that it must have.
HOT = {
    "transpose_square<true, float, float>": [r"zip1\s+v\d+\.4s"],
    "transpose_square<true, float, c10::Half>": [r"fcvtl\s+v\d+\.4s"],
    "transpose_square<true, double, double>": [r"zip1\s+v\d+\.2d"],
    "gather_bin_row<float>": [FMA],
    "gather_bin_row<double>": [r"fmla\s+v\d+\.2d"],
    "scatter_bin_row<float>": [FMA],
    "PlaneTaps<float>::gather": [FMA],
    "InteriorPlan<float, 2, 2>::plan": [r"frintm\s+v\d+\.4s"],
    "Kernels<float, 2, 2>::gather": [FMA, LANE_LOAD, r"uzp1\s+v\d+\.4s"],
    "InteriorScatter<float, 3, 2>::scatter": [FMA, r"zip1\s+v\d+\.4s"],
    "Kernels<float, 2, 4>::gather": [FMA],
    "AcrossChannels<float>::gather": [FMA],
    "AcrossChannels<float>::scatter": [FMA],
    "AcrossChannels<float>::contract": [FMA],
    "blend_runs<3>": [FMA, LANE_LOAD, r"tbl\s", r"st3\s"],
    "blend_runs<1>": [FMA, LANE_LOAD],
    "Picker<float, 2, int>::pick": [r"(mla|mul)\s+v\d+\.4s"],
    "weigh_pixels<float, float>": [FMA],
    "weigh_rows<float, float": [FMA],
    "multiply<float>": [FMA],
}
# Where the compiler chooses what to inline, a whole file.
HOT_FILES = {
    "attention.cpp": FMA,
    "cost_volume.cpp": FMA,
    "lookup.cpp": FMA,
    "rotated.cpp": FMA,
    "pairs.cpp": r"fdiv\s+v\d+\.4s",
    "paste.cpp": r"fmul\s+v\d+\.4s",
    "suppressor.cpp": COMPARE,
    "detections.cpp": COMPARE,
    "score_tree.cpp": COMPARE,
    "maxima.cpp": COMPARE,
}


def disassembled(*paths):
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--demangle", "--no-show-raw-insn", *paths]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main(build):
    functions = re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", disassembled(build / "lib/libfoveal_kernels.so"), re.MULTILINE)
    missing = [
        f"{part} lacks {pattern}"
        for part, patterns in HOT.items()
        for pattern in patterns
        if not any(part in name and re.search(pattern, code) for name, code in functions)
    ]
    for name, pattern in HOT_FILES.items():
        if not re.search(pattern, disassembled(*build.glob(f"src/CMakeFiles/foveal_baseline.dir/**/{name}.o"))):
            missing.append(f"{name} lacks {pattern}")
    if missing:
        sys.exit("\n".join(missing))
    print(f"{len(HOT)} functions and {len(HOT_FILES)} files hold their NEON instructions.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
