"""The command line: `foveal check`, `foveal gpu-check` and `foveal run`, or the same after `python -m`."""

import argparse
import sys

from foveal import _library
from foveal._accelerate import run
from foveal._accelerate.acceleration import checked_names, top_level_stand_ins
from foveal._check.device import gpu_check
from foveal._check.operators import check, print_timings


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """foveal's own words, and the program's. argparse would take options out of the program's, and drop a `--`."""
    if words[:1] != ["run"]:
        return words, []
    end = 1
    while end < len(words) and words[end].partition("=")[0] in ("--only", "--skip", "-h", "--help"):
        end += 2 if words[end] in ("--only", "--skip") else 1
    return words[:end], words[end + (words[end : end + 1] == ["--"]) :]


def main() -> None:
    parser = argparse.ArgumentParser(prog="foveal")
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser("check", help="compare the operators with plain PyTorch, and each GPU with the CPU")
    checking.add_argument("--time", action="store_true", help="also time each operator beside the one that it replaces")
    proving = commands.add_parser("gpu-check", help="check, time and sanitize the kernels on a GPU, and write a report")
    proving.add_argument("--device", default="cuda:0", help="the GPU (default: %(default)s)")
    proving.add_argument("--report", default="foveal-gpu-check.md", help="the Markdown file (default: %(default)s)")
    proving.add_argument("--minutes", type=float, default=7.5, help="when to stop starting work (default: %(default)s)")
    running = commands.add_parser(
        "run",
        usage="foveal run [--only A,B] [--skip A,B] (script.py | -m module | command) [argument ...]",
        help="run an unmodified program under accelerate(), and print the report",
    )
    for name, meaning in (("only", "take over nothing but"), ("skip", "leave alone")):
        running.add_argument(f"--{name}", type=_names, metavar="A,B", help=f"{meaning} these libraries and operators")
    own, program = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if options.command == "check":
        if not check():
            sys.exit(1)
        if options.time:
            print_timings()
        return
    if options.command == "gpu-check":
        try:
            _library.require()
            sys.exit(0 if gpu_check(options.device, options.report, options.minutes) else 1)
        except (RuntimeError, OSError) as error:
            sys.exit(f"foveal gpu-check: {error}")
    if not program:
        running.error("name a script, a module after -m, or a command")
    try:
        if not _library.is_loaded:
            print(f"foveal run: the program is not accelerated. {_library.problem}", file=sys.stderr, flush=True)
            run.become(run.command_for(program), {})
        for name in ("only", "skip"):
            checked_names(name, getattr(options, name) or ())
        choice = options.only, options.skip
        run.run(run.command_for(program), *choice, top_level_stand_ins(*choice))
    except (RuntimeError, ValueError) as error:
        running.error(str(error))


if __name__ == "__main__":
    main()
