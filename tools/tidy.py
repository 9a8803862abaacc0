"""Runs clang-tidy on every C++ source once, although kernels are compiled several times: tidy.py BUILD [FILE ...]"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: Path, chosen: list[str]) -> int:
    # The last command for a kernel is that of the widest instruction set, or of the simulated GPU.
    commands = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    for entry in commands.values():  # clang cannot read the header that GCC precompiled
        entry["command"] = re.sub(r"-include \S*cmake_pch\S*|-fpch-preprocess", "", entry["command"])
    sources = [
        source
        for source, entry in commands.items()
        if (build not in Path(source).parents or "/Unity/" in source)
        and " -x cu " not in entry["command"]
        and source.endswith(tuple(chosen or [""]))
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps([commands[source] for source in sources]))

        def passes(source: str) -> bool:
            command = ["clang-tidy", "-p", folder, "--config-file=.clang-tidy", "--quiet", source]
            command.append("--extra-arg=-Wno-unknown-warning-option")
            run = subprocess.run(command, capture_output=True, text=True)
            if run.returncode != 0:
                print(run.stdout, run.stderr, flush=True)
            return run.returncode == 0

        clean = sum(pool.map(passes, sources))
    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    return 0 if sources and clean == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
