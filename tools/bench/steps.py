"""usage: steps.py TRACER RIG

What it costs to tie a coroutine's steps together. A generator's resumptions are the same events
without that, so each figure is a coroutine's less a generator's.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 15
PYTHONS = ["3.9", "3.11", "3.12", "3.13"]
# The two kinds take turns, which cancels the machine's drift. Both have the same bytecode.
PROGRAM = """
import random, sys, time, types
def plain():
    while True: yield
def awaits():
    while True: yield
kinds = {"plain": plain, "awaits": types.coroutine(awaits)}
count, order = int(sys.argv[1]), sys.argv[2]
random.seed(1)
tasks = {name: [kinds[name]().send for _ in range(count)] for name in sys.argv[3:]}
times = {name: [] for name in tasks}
for _ in range(200_000 // count):
    for name, sends in tasks.items():
        if order == "random": random.shuffle(sends)
        start = time.perf_counter_ns()
        for send in sends: send(None)
        times[name].append((time.perf_counter_ns() - start) / count)
print(*(sorted(each)[len(each) // 2] for each in times.values()))
"""


def run(tracer: str, python: Path, *arguments: str) -> tuple[list[float], float]:
    """Returns the time of a step of each kind, and the bytes a step."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-q", "--probes=bridge", "--events=python", "--summary=s.json", "-o", "t.pftrace"]
        flags += ["--filter=func==plain or func==awaits"]
        words = [tracer, *flags, "--", str(python), "-c", PROGRAM, *arguments]
        printed = subprocess.run(words, cwd=folder, capture_output=True, check=True).stdout
        summary = json.loads(Path(folder, "s.json").read_text())
    return list(map(float, printed.split())), summary["bytes"] / summary["calls"]


def main(tracer: str, rig: str) -> None:
    tracer = str(Path(tracer).resolve())
    print(f"| CPython | ns added to a step: the median of {ROUNDS}, and the range |\n|---|---|")
    for version in PYTHONS:
        python = Path(rig, f"conda-{version}/bin/python")
        pairs = [run(tracer, python, "500", "turns", "plain", "awaits")[0] for _ in range(ROUNDS)]
        added = sorted(awaits - plain for plain, awaits in pairs)
        print(f"| {version} | {statistics.median(added):.1f} ({added[0]:.1f} to {added[-1]:.1f}) |")
    print("\n| suspended calls | order | bytes added to a step |\n|---|---|---|")
    for count in "100", "4000":
        for order in "turns", "random":
            plain, awaits = (
                run(tracer, python, count, order, kind)[1] for kind in ("plain", "awaits")
            )
            print(f"| {count} | {order} | {awaits - plain:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
