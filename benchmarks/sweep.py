"""Looks for shapes at which foveal is slower than PyTorch, for cliffs between its routes, and for faster than linear
growth."""

import argparse
import functools
import itertools
import statistics
from collections.abc import Sequence

import torch
from measure import checked_jobs, job, machine, milliseconds, peak_megabytes, progress, seeded_inputs
from shapes import FINE_STEPS, SHAPES, TENFOLD, Series
from workloads import Workload

import foveal

THREADS = 2
# All contenders share torch's threads, so there is nothing to settle.
briefly_timed = functools.partial(milliseconds, rounds=3, seconds=0.03, settle_seconds=0)


def ratio_to_pytorch(workload: Workload) -> float:
    torch.set_num_threads(workload.threads or THREADS)
    times = briefly_timed(checked_jobs(workload, seeded_inputs(workload)))
    torch.set_num_threads(THREADS)
    return times["pytorch"] / times["foveal"]


def print_shapes(workloads: Sequence[Workload], shows_all: bool) -> None:
    ratios = {}
    for workload in progress(workloads):
        ratios[workload.name] = ratio_to_pytorch(workload)
        if shows_all:
            print(f"{ratios[workload.name]:7.2f}x  {workload.name}", flush=True)
    print("| Operator | Shapes | Median | Lowest | At | Slower than PyTorch |\n|---|--:|--:|--:|---|---|")
    for operator, group in itertools.groupby(ratios.items(), lambda item: item[0].split("/")[0]):
        own = {name.split("/")[1]: ratio for name, ratio in group}
        lowest = min(own, key=own.__getitem__)
        slower = ", ".join(name for name, ratio in own.items() if ratio < 1) or "none"
        median = statistics.median(own.values())
        print(f"| {operator} | {len(own)} | {median:.1f}x | {own[lowest]:.2f}x | {lowest} | {slower} |")


def print_steps(all_series: Sequence[Series], shows_all: bool) -> None:
    print("| Growing | From, to | Steepest rise | At | Steepest fall | At |\n|---|--:|--:|--:|--:|--:|")
    for series in progress(all_series):
        workloads = {size: series.workload(size) for size in series.sizes}
        times = briefly_timed({size: job(w, foveal, seeded_inputs(w)) for size, w in workloads.items()})
        steps = list(itertools.pairwise(workloads))
        rise, rises_at = max((times[b] / times[a] / (b / a), b) for a, b in steps)
        fall, falls_at = max((times[a] / times[b], b) for a, b in steps)
        name, span = workloads[rises_at].name, f"{steps[0][0]}, {steps[-1][1]}"
        print(f"| {name} | {span} | {rise:.2f}x | {rises_at} | {fall:.2f}x | {falls_at} |", flush=True)
        if shows_all:
            print(*(f"{size}: {time:.3g}" for size, time in times.items()), sep=", ")


def print_growth(all_series: Sequence[Series]) -> None:
    print("| Ten times the | Time, ms | Growth | Peak MB | Growth |\n|---|--:|--:|--:|--:|")
    for series in progress(all_series):
        workloads = [series.workload(size) for size in series.sizes]
        jobs = {index: job(w, foveal, seeded_inputs(w)) for index, w in enumerate(workloads)}
        times, peaks = milliseconds(jobs, settle_seconds=0), [peak_megabytes(run) for run in jobs.values()]
        time = f"{times[0]:.3g}, {times[1]:.0f} | {times[1] / times[0]:.1f}x"
        memory = f"{peaks[0]:.1f}, {peaks[1]:.0f} | {peaks[1] / max(peaks[0], 0.1):.1f}x"
        print(f"| {workloads[0].name} | {time} | {memory} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], metavar="PART-OF-A-NAME")
    parser.add_argument("--only", choices=["shapes", "steps", "growth"])
    parser.add_argument("--all", action="store_true", help="show each figure, and not only the summary")
    arguments = parser.parse_args()

    def is_chosen(workload: Workload) -> bool:
        return any(word in workload.name for word in arguments.words)

    torch.set_num_threads(THREADS)
    print(machine())
    tables = {
        "shapes": lambda: print_shapes([row for row in SHAPES if is_chosen(row)], arguments.all),
        "steps": lambda: print_steps([s for s in FINE_STEPS if is_chosen(s.workload(1))], arguments.all),
        "growth": lambda: print_growth([s for s in TENFOLD if is_chosen(s.workload(1))]),
    }
    for name in [arguments.only] if arguments.only else tables:
        print()
        tables[name]()


if __name__ == "__main__":
    main()
