"""Looks for shapes at which foveal is slower than PyTorch, for cliffs between its routes, and for faster than linear
growth."""

import argparse
import functools
import itertools
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from measure import checked_jobs, job, machine, milliseconds, peak_megabytes, progress, seeded_inputs
from workloads import Series, Workload, suites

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


def random_calls(count: int, seed: int) -> list[Workload]:
    """Half of those that have a backward pass keep it, and a third run on one thread."""
    draw, calls = random.Random(seed), []
    for suite in draw.choices(suites(), [suite.share_of_random_calls for suite in suites()], k=count):
        call = suite.random_call(draw)
        if draw.random() < 0.5:
            call = replace(call, name=call.name.removesuffix("+backward"), wrt=())
        calls.append(call.on_one_thread() if draw.random() < 1 / 3 else call)
    return calls


def three_ways(workload: Workload, count: int = 3) -> dict[str, float]:
    """PyTorch's time, and foveal's by name and through accelerate().

    A shared host changes its pace by half within a second, so each of foveal's turns is set against PyTorch's turn
    beside it, and the median of those ratios counts.
    """
    torch.set_num_threads(workload.threads or THREADS)
    jobs, turns = checked_jobs(workload, seeded_inputs(workload)), []
    for _ in range(count):
        turns.append(briefly_timed(jobs, rounds=1))
        with foveal.accelerate():
            turns[-1] |= briefly_timed({"accelerated": jobs["pytorch"]}, rounds=1)
    torch.set_num_threads(THREADS)
    plain = min(turn["pytorch"] for turn in turns)
    return {way: plain * statistics.median(turn[way] / turn["pytorch"] for turn in turns) for way in turns[0]}


def is_loss(times: dict[str, float], ways: Sequence[str] = ("foveal", "accelerated")) -> bool:
    """Slower than PyTorch by more than a tenth, and by more than 5 µs."""
    return max(times[way] for way in ways) > max(1.1 * times["pytorch"], times["pytorch"] + 0.005)


def print_random_calls(workloads: Sequence[Workload], shows_all: bool) -> None:
    by_operator: dict[str, list[dict[str, float]]] = {}
    for workload in progress(workloads):
        times = three_ways(workload)
        if is_loss(times):  # three turns leave a few false alarms in a hundred calls
            times = three_ways(workload, count=15)
        for group in (workload.name.split("/")[0], "all"):
            by_operator.setdefault(group, []).append(times)
        if shows_all or is_loss(times):
            ratios = [f"{times['pytorch'] / times[way]:5.2f}x" for way in ("foveal", "accelerated")]
            print(
                "LOSS" if is_loss(times) else "    ", *ratios, f"{times['pytorch']:8.3f} ms", workload.name, flush=True
            )
    print(
        "| Operator | Calls | Median by name | Through accelerate() | Lowest | Losses by name | Through accelerate() |"
    )
    print("|---|" + "--:|" * 6)
    for operator, calls in sorted(by_operator.items()):
        named, routed = ([times["pytorch"] / times[way] for times in calls] for way in ("foveal", "accelerated"))
        medians = " | ".join(f"{statistics.median(ratios):.1f}x" for ratios in (named, routed))
        losses = " | ".join(str(sum(is_loss(times, [way]) for times in calls)) for way in ("foveal", "accelerated"))
        print(f"| {operator} | {len(calls)} | {medians} | {min(named + routed):.2f}x | {losses} |")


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


def print_growth(all_series: Sequence[Callable[[int], Workload]]) -> None:
    print("| Ten times the | Time, ms | Growth | Peak MB | Growth |\n|---|--:|--:|--:|--:|")
    for series in progress(all_series):
        workloads = [series(1), series(10)]
        jobs = {index: job(w, foveal, seeded_inputs(w)) for index, w in enumerate(workloads)}
        times, peaks = milliseconds(jobs, settle_seconds=0), [peak_megabytes(run) for run in jobs.values()]
        time = f"{times[0]:.3g}, {times[1]:.0f} | {times[1] / times[0]:.1f}x"
        memory = f"{peaks[0]:.1f}, {peaks[1]:.0f} | {peaks[1] / max(peaks[0], 0.1):.1f}x"
        print(f"| {workloads[0].name} | {time} | {memory} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], metavar="PART-OF-A-NAME")
    parser.add_argument("--only", choices=["random", "shapes", "steps", "growth"])
    parser.add_argument("--calls", type=int, default=300, help="how many random ones to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all", action="store_true", help="show each figure, and not only the summary")
    arguments = parser.parse_args()

    def is_chosen(workload: Workload) -> bool:
        return any(word in workload.name for word in arguments.words)

    torch.set_num_threads(THREADS)
    print(machine())
    calls = random_calls(arguments.calls, arguments.seed)
    shapes = [row for suite in suites() for row in suite.shapes]
    fine_steps = [series for suite in suites() for series in suite.fine_steps]
    tenfold = [series for suite in suites() for series in suite.tenfold]
    tables = {
        "random": lambda: print_random_calls([call for call in calls if is_chosen(call)], arguments.all),
        "shapes": lambda: print_shapes([row for row in shapes if is_chosen(row)], arguments.all),
        "steps": lambda: print_steps([s for s in fine_steps if is_chosen(s.workload(1))], arguments.all),
        "growth": lambda: print_growth([series for series in tenfold if is_chosen(series(1))]),
    }
    for name in [arguments.only] if arguments.only else tables:
        print()
        tables[name]()


if __name__ == "__main__":
    main()
