"""The command line: `foveal check`, `gpu-check`, `install` and `run`, or the same after `python -m`."""

import argparse
import sys

from foveal import _library
from foveal._accelerate import run
from foveal._accelerate.acceleration import checked_names, checked_replacements, modules_with_stand_ins
from foveal._accelerate.run.install import install
from foveal._check.device import gpu_check
from foveal._check.operators import check, print_timings

_OPTIONS = "--only", "--skip", "--replace"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """foveal's own words, and the program's. argparse would take options out of the program's, and drop a `--`."""
    if words[:1] == ["install"] and not {"-h", "--help"} & set(words):
        return words[:1], words[1:]
    if words[:1] != ["run"]:
        return words, []
    end = 1
    while end < len(words) and words[end].partition("=")[0] in (*_OPTIONS, "-h", "--help"):
        end += 2 if words[end] in _OPTIONS else 1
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
    commands.add_parser(
        "install", usage="foveal install [pip's arguments]", help="install without compiling what has a stand-in"
    )
    running = commands.add_parser(
        "run",
        usage="foveal run [--only A,B] [--skip A,B] [--replace A,B=C] (script.py | -m module | command) [argument ...]",
        help="run an unmodified program under accelerate(), and print the report",
    )
    for name, meaning in (("only", "take over nothing but"), ("skip", "leave alone")):
        running.add_argument(f"--{name}", type=_names, metavar="A,B", help=f"{meaning} these libraries and operators")
    running.add_argument(
        "--replace",
        type=_names,
        action="extend",
        default=[],
        metavar="A,B=C",
        help="serve these stand-ins even if their modules import, or serve C as B",
    )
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
    if options.command == "install":
        sys.exit(install(program))
    if not program:
        running.error("name a script, a module after -m, or a command")
    try:
        for name in ("only", "skip"):
            checked_names(name, getattr(options, name) or ())
        choice = options.only, options.skip
        replace = checked_replacements([own for own in options.replace if "=" not in own])
        replace |= checked_replacements(dict(own.split("=", 1) for own in options.replace if "=" in own))
        early = [own.module for own in modules_with_stand_ins(*choice) if "." not in own.module and not own.importer]
        run.run(run.command_for(program), *choice, replace, early)
    except (RuntimeError, ValueError) as error:
        running.error(str(error))


if __name__ == "__main__":
    main()
