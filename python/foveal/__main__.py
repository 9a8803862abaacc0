"""python -m foveal check [--time]"""

import argparse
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m foveal")
    parser.add_argument("command", choices=["check"], help="describe this build, and compare each GPU with the CPU")
    parser.add_argument("--time", action="store_true", help="also time each operator beside the one that it replaces")
    options = parser.parse_args()
    if not check():
        sys.exit(1)
    if options.time:
        print_timings()
