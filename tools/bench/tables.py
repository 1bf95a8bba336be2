"""usage: tables.py BENCH.JSON

Prints a run's figures as Markdown, and then each target beside what was measured.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cases import PYPERFORMANCE
from contenders import CLOCK_CALLBACKS

COLUMNS = {
    "added_ns": "added to a call, ns",
    "slowdown": "slowdown",
    "cpu": "CPU, s",
    "seconds": "to the file, s",
    "peak_mb": "peak memory, MB",
    "bytes_per_call": "bytes a call",
}
OURS = "bpftrace-py"
FLOOR = CLOCK_CALLBACKS.name
CHILDREN = 50


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"


def cell(figure: dict[str, float] | None) -> str:
    if not figure:
        return ""
    return f"{number(figure['median'])} ({number(figure['min'])} to {number(figure['max'])})"


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for row in head, ["---"] * len(head), *rows:
        print("|", " | ".join(row), "|")
    print()


def targets(cases: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Each has its name, what was measured and the most that is allowed. NaN: not measured."""

    def get(
        case: str, tracer: str = OURS, figure: str = "added_ns", which: str = "median"
    ) -> float:
        found = cases.get(case, {}).get("tracers", {}).get(tracer, {})
        return float(found.get(figure, {}).get(which, "nan"))

    def ratio(case: str, other: str, figure: str = "added_ns") -> float:
        return get(case, OURS, figure) / get(case, other, figure)

    def added(case: str, figure: str) -> float:
        return get(case, OURS, figure) - get(case, "untraced", figure)

    def over_suite(other: str) -> float:
        return statistics.geometric_mean(ratio(name, other, "slowdown") for name in PYPERFORMANCE)

    yield "a call on 3.13, over the floor", ratio("fib, 3.13", FLOOR), 1.25
    yield "the same, over trace0's", ratio("short fib, 3.13", "trace0"), 0.7
    yield "the same, over VizTracer's", ratio("fib, 3.13", "VizTracer"), 0.35
    yield "a call on 3.11, over VizTracer's", ratio("fib, 3.11", "VizTracer"), 0.35
    yield "pyperformance's time, over that with VizTracer", over_suite("VizTracer"), 1
    long = "100 M calls"
    own = get(long, OURS, "cpu") - get(long, OURS, "work_ns") / 1e9
    yield "the recorder's CPU a call, ns", 1e9 * own / cases.get(long, {}).get("calls", 1), 25
    for name, most in ("rejected", 1.03), ("stopped", 1.05), ("outside a window", 1.05):
        yield f"{name}, over untraced", get("not recorded", name, "slowdown"), most
    yield (
        "a native call, over an empty program's",
        ratio("fib, 3.9, native", "empty BPF program"),
        1.25,
    )
    yield "the same, over bpftrace's", ratio("fib, 3.9, native", "bpftrace"), 1
    yield (
        "time to the file, over that of VizTracer's command",
        ratio("fib, by command", "VizTracer's command", "seconds"),
        0.05,
    )
    for case in "fib(32)", long, f"{long}, on every core":
        lossy = len(cases[case]["tracers"][OURS]["failures"]) if case in cases else float("nan")
        yield f"{case}: runs that lost any", lossy, 0
    yield "bytes a call on fib", get("fib, 3.13", OURS, "bytes_per_call"), 5
    for case in "fib(32)", long:
        yield f"{case}: peak memory, MB", get(case, OURS, "peak_mb", "max"), 25
    for case in "-c pass", "-c pass, native":
        yield f"`{case}`: ms added", 1000 * added(case, "seconds"), 40
    yield "each further child: ms added", added("processes", "work_ns") / CHILDREN / 1e6, 10


def main(path: str) -> None:
    results = json.loads(Path(path).read_text())
    print(f"{results['machine']}. Medians, and ranges.\n")
    for name, case in results["cases"].items():
        tracers = case["tracers"].items()
        print_table(
            [f"{name}: {case['calls']:,} calls, {case['rounds']} rounds", *COLUMNS.values()],
            [[tracer, *(cell(own.get(key)) for key in COLUMNS)] for tracer, own in tracers],
        )
        for tracer, own in tracers:
            if failures := own["failures"]:
                print(f"{len(failures)} runs of {tracer} don't count: {failures[0]}\n")
    for tracer, reason in results["not_run"].items():
        print(f"Not run: {tracer}, since {reason}.\n")
    print_table(
        ["target", "measured", "at most", "holds"],
        [
            [name, f"{value:.3g}", f"{most:g}", "yes" if value <= most else "no"]
            if value == value
            else [name, "", f"{most:g}", "not measured"]
            for name, value, most in targets(results["cases"])
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
