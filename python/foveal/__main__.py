"""python -m foveal check [--time], and python -m foveal run script.py ..."""

import argparse
import os
import runpy
import sys

import torch

import foveal
from foveal._check import disagreements, outcomes, timings
from foveal._library import require


def check() -> bool:
    print(f"foveal {foveal.__version__}, torch {torch.__version__}, Python {sys.version.split()[0]}")
    try:
        require()
    except RuntimeError as error:
        print(error)
        return False
    has_cuda = torch.ops.foveal._has_cuda()
    print(f"Instruction set: {torch.ops.foveal._cpu_instruction_set()}")
    print(f"Back ends: {'CPU, CUDA' if has_cuda else 'CPU'}")
    expected = outcomes("cpu")
    print(f"cpu: {len(expected)} cases ran")
    if not has_cuda or not torch.cuda.is_available():
        print(f"cuda: skipped, because {'no GPU is visible' if has_cuda else 'this build has no CUDA back end'}")
        return True
    passes = True
    for index in range(torch.cuda.device_count()):
        wrong = disagreements(outcomes(f"cuda:{index}"), expected)
        verdict = f"DIFFERS from the CPU in: {'; '.join(wrong)}" if wrong else "all cases agree with the CPU"
        print(f"cuda:{index} ({torch.cuda.get_device_name(index)}): {verdict}")
        passes = passes and not wrong
    return passes


def print_timings() -> None:
    has_gpu = torch.ops.foveal._has_cuda() and torch.cuda.is_available()
    for device in ["cpu", "cuda"][: 1 + has_gpu]:
        print(f"{device}: foveal's time, and how many times as fast that is as torchvision or PyTorch")
        for line in timings(device):
            print(f"  {line}", flush=True)


def run(script: str, arguments: list[str], acceleration: foveal.Acceleration) -> None:
    """As `python script arguments` would. The report goes to stderr, however the script ends."""
    sys.argv, process = [script, *arguments], os.getpid()
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        if os.getpid() == process:
            sys.stdout.flush()
            print(acceleration.report(), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m foveal")
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser("check", help="describe this build, and compare each GPU with the CPU")
    checking.add_argument("--time", action="store_true", help="also time each operator beside the one that it replaces")
    parser.add_argument("--time", action="store_true", dest="time_first", help=argparse.SUPPRESS)
    running = commands.add_parser("run", help="run an unmodified script under accelerate(), and print the report")
    for name, meaning in (("only", "take over nothing but"), ("skip", "leave alone")):
        running.add_argument(
            f"--{name}",
            type=lambda names: names.split(","),
            metavar="A,B",
            help=f"{meaning} these libraries and operators",
        )
    running.add_argument("script")
    running.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    options = parser.parse_args()
    if options.command == "check":
        if not check():
            sys.exit(1)
        if options.time or options.time_first:
            print_timings()
        return
    if not os.path.exists(options.script):
        running.error(f"there is no script {options.script}")
    try:
        acceleration = foveal.accelerate(only=options.only, skip=options.skip)
    except (RuntimeError, ValueError) as error:
        running.error(str(error))
    # argparse drops a "--", which is the script's.
    run(options.script, sys.argv[sys.argv.index(options.script, 2) + 1 :], acceleration)


if __name__ == "__main__":
    main()
