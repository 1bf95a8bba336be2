"""usage: bench.py TRACER RIG

The cost of a traced call, on fib(30): untraced, cProfile and ours, interleaved in one run.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 5
CALLS = 2_692_537
PROGRAM = """
import time
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
start = time.perf_counter_ns()
fib(30)
print(time.perf_counter_ns() - start)
"""
CASES = [
    ("3.9", "debian-3.9/usr/bin/python3.9", "native"),
    ("3.15", "debian-3.15/usr/bin/python3.15", "native"),
    ("3.9", "debian-3.9/usr/bin/python3.9", "bridge"),
    ("3.11", "conda-3.11/bin/python", "bridge"),
    ("3.13", "conda-3.13/bin/python", "bridge"),
    ("3.14t", "conda-3.14t/bin/python", "bridge"),
]


def ns_per_call(command: list[str], folder: str) -> float:
    return int(subprocess.check_output(command, cwd=folder)) / CALLS


def measure(tracer: str, python: str, probes: str, folder: str) -> str:
    ours = [tracer, "-q", "-o", "t.pftrace", "--summary", "s.json", "--probes", probes]
    commands = [
        [python, "fib.py"],
        [python, "-m", "cProfile", "-o", "/dev/null", "fib.py"],
        [*ours, "-f", "func==fib", "--", python, "fib.py"],
    ]
    rounds = []
    for _ in range(ROUNDS):
        rounds.append([ns_per_call(command, folder) for command in commands])
        summary = json.loads(Path(folder, "s.json").read_text())
        if summary["calls"] != CALLS:
            sys.exit(f"the trace has {summary['calls']} calls, not {CALLS}")
    plain, profiled, traced = map(statistics.median, zip(*rounds, strict=True))
    return (
        f"{plain:,.0f} | {profiled - plain:,.0f} | {traced - plain:,.0f}"
        f" | {(traced - plain) / (profiled - plain):.2f} | {summary['bytes'] / CALLS:.1f}"
    )


def main(tracer: str, rig: str) -> None:
    print("| CPython | probes | untraced, ns | cProfile adds | we add | ratio | bytes a call |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fib.py").write_text(PROGRAM)
        for version, python, probes in CASES:
            row = measure(str(Path(tracer).resolve()), f"{rig}/{python}", probes, folder)
            print(f"| {version} | {probes} | {row} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
