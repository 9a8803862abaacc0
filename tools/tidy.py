"""Runs clang-tidy on every C++ source once, although kernels are compiled several times: tidy.py BUILD-FOLDER"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: Path) -> int:
    # The last command for a kernel is that of the widest instruction set.
    commands = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    for entry in commands.values():  # clang cannot read the header that GCC precompiled
        entry["command"] = re.sub(r"-include \S*cmake_pch\S*", "", entry["command"])
    sources = [source for source in commands if source.endswith(".cpp") and build not in Path(source).parents]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps([commands[source] for source in sources]))

        def passes(source: str) -> bool:
            command = ["clang-tidy", "-p", folder, "--quiet", "--extra-arg=-Wno-unknown-warning-option", source]
            run = subprocess.run(command, capture_output=True, text=True)
            if run.returncode != 0:
                print(run.stdout, run.stderr, flush=True)
            return run.returncode == 0

        clean = sum(pool.map(passes, sources))
    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    return 0 if sources and clean == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
