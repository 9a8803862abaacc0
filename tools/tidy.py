"""Runs clang-tidy on every C++ source once, although kernels are compiled several times: tidy.py BUILD [FILE ...]"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def with_header_as_module(command: str, folder: Path) -> str:
    """Parsing torch's headers is most of the work, and clang cannot read those that GCC precompiled.

    clang-tidy precompiles nothing on request, but it does build a module once, and then reuses it.
    """
    command = command.replace("-fpch-preprocess", "")
    precompiled = re.search(r"-include (\S*/(\w+)\.dir/cmake_pch\.hxx)", command)
    if precompiled is None:
        return command
    target = precompiled[2]
    header, module_map = folder / f"{target}.h", folder / f"{target}.modulemap"
    shutil.copyfile(precompiled[1], header)
    module_map.write_text(f'module {target} [system] {{ header "{header.name}" export * }}')
    options = f"-fmodules -fno-implicit-module-maps -fmodule-map-file={module_map} -fmodules-cache-path={folder}/cache"
    return command.replace(precompiled[0], f"{options} -include {header}")


def main(build: Path, chosen: list[str]) -> int:
    # The last command for a kernel is that of the widest instruction set, or of the simulated GPU.
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {entry["file"]: entry for entry in entries if "foveal_counted" not in entry["command"]}
    sources = [
        source
        for source, entry in commands.items()
        if (build not in Path(source).parents or "/Unity/" in source)
        and " -x cu " not in entry["command"]
        and source.endswith(tuple(chosen or [""]))
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for source in sources:
            commands[source]["command"] = with_header_as_module(commands[source]["command"], Path(folder))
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
