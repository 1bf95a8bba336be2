"""usage: samples.py TRACER RIG

The sampler and `dump` beside py-spy, and what the hand-over from native probes costs.
Figures are medians, with their quartiles.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from switches import empty_cgroup

ROUNDS = 7
CPU_SECONDS = 10
# It works 30 frames deep, in pieces so short that most meet no sample. In a stretch of 40 ms, the
# mean piece over the median one is then the time that was taken from it, whatever the machine's
# speed is then. It gives the median stretch.
PIECES = """
import statistics, sys, time
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def down(depth):
    if depth: return down(depth - 1)
    times = [time.perf_counter()]
    while times[-1] < times[0] + 0.04:
        fib(13)
        times.append(time.perf_counter())
    pieces = [b - a for a, b in zip(times, times[1:])]
    return statistics.fmean(pieces) / statistics.median(pieces)
print(flush=True)
for _ in sys.stdin: print(statistics.median(down(20) for _ in range(9)), flush=True)
"""
# Together the workers keep most of one CPU busy.
WORKERS = """
import os, sys, time
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def down(depth): return down(depth - 1) if depth else fib(23)
count = int(sys.argv[1])
for _ in range(count - 1):
    if not os.fork(): break
else: print(flush=True)
while True:
    down(20)
    time.sleep(0.005 * (count - 1))
"""
STUCK = """
import threading, time
def down(depth): return down(depth - 1) if depth else time.sleep(999)
for _ in range(9): threading.Thread(target=down, args=[20]).start()
print(flush=True)
down(20)
"""
# Two processes on one CPU that pass a byte to and fro. It prints its time over that of the work
# between, which cancels the machine's drift; or if it is asked to, its waits a second.
PING_PONG = """
import os, sys, time
os.sched_setaffinity(0, [1])
there, back, work = os.pipe(), os.pipe(), range(int(sys.argv[1]))
if not os.fork():
    os.close(there[1])
    while os.read(there[0], 1): os.write(back[1], b"x")
    os._exit(0)
def serve(depth):
    if depth: return serve(depth - 1)
    start, trips, working = time.perf_counter(), 0, 0
    while (now := time.perf_counter()) < start + 0.25:
        for _ in work: _ * _
        working += time.perf_counter() - now
        os.write(there[1], b"x"); os.read(back[0], 1); trips += 1
    return 2 * trips / (now - start) if line.strip() else (now - start) / working
print(flush=True)
for line in sys.stdin: print(serve(30), flush=True)
"""
FIB = """
import time
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
start = time.perf_counter()
fib(30)
print(time.perf_counter() - start)
"""
FIB_CALLS = 2_692_537


@contextlib.contextmanager
def running(words: list[str], cpu: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    pinned = [] if cpu is None else ["taskset", "-c", str(cpu)]
    pipe = subprocess.PIPE
    with subprocess.Popen([*pinned, *words], stdin=pipe, stdout=pipe, process_group=0) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()


def ask(process: "subprocess.Popen[bytes]", what: bytes = b"") -> float:
    assert process.stdin and process.stdout
    os.write(process.stdin.fileno(), what + b"\n")
    return float(process.stdout.readline())


@contextlib.contextmanager
def target(*words: str, cpu: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    with running(list(words), cpu) as process:
        assert process.stdout
        process.stdout.readline()
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def profilers(tracer: str, spy: str, pid: int) -> dict[str, list[str]]:
    ours = [tracer, "-q", "--probes=sample", "-o", "t.pftrace", "--pid", str(pid)]
    theirs = [spy, "record", "-r", "99", "-f", "raw", "-o", "t.txt", "-s", "--pid", str(pid)]
    return {
        "bpftrace-py": ours,
        "bpftrace-py, native frames": [*ours, "--events=+native"],
        "py-spy": theirs,
        "py-spy, native frames": [*theirs, "--native"],
        "py-spy --nonblocking": [*theirs, "--nonblocking"],
    }


def spread(values: list[float], digits: int) -> str:
    low, middle, high = statistics.quantiles(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def slowdowns(tracer: str, spy: str, python: str) -> dict[str, list[float]]:
    ratios: dict[str, list[float]] = {}
    with target(python, "-c", PIECES, cpu=1) as process:
        for _ in range(3 * ROUNDS):
            for name, words in profilers(tracer, spy, process.pid).items():
                # Measured on both sides, which cancels the machine's drift.
                before = ask(process)
                with running(words, cpu=0):
                    time.sleep(0.4)
                    during = ask(process)
                ratios.setdefault(name, []).append(2 * during / (before + ask(process)))
    return ratios


def cpu_seconds(words: list[str]) -> float:
    """Of all its processes, from start to end."""
    with empty_cgroup() as cgroup:
        joins = ["sh", "-c", 'echo $$ > "$0/cgroup.procs"; exec "$@"', cgroup]
        subprocess.run([*joins, *words], check=True, stdout=subprocess.DEVNULL)
        while Path(cgroup, "cgroup.procs").read_text():
            time.sleep(0.05)
        return int(Path(cgroup, "cpu.stat").read_text().split()[1]) / 1e6


def compare_samplers(tracer: str, spy: str, python: str) -> None:
    ratios = slowdowns(tracer, spy, python)
    used: dict[str, list[str]] = {name: [] for name in ratios}
    for count in "1", "50":
        with target(python, "-c", WORKERS, count) as process:
            for name, words in profilers(tracer, spy, process.pid).items():
                used[name].append(f"{cpu_seconds([*words, '-d', str(CPU_SECONDS)]):.2f}")
    print(f"| sampler | the target's time | CPU seconds in {CPU_SECONDS}, one process | 50 |")
    print("|---|---|---|---|")
    for name, values in ratios.items():
        print(f"| {name} | {spread(values, 3)} | {' | '.join(used[name])} |")


def compare_dumps(tracer: str, spy: str, python: str) -> None:
    print("\n| dump of ten threads | bpftrace-py, ms | py-spy |\n|---|---|---|")
    with target(python, "-c", STUCK) as process:
        for flags in [], ["--native"]:
            times: dict[str, list[float]] = {tracer: [], spy: []}
            for program in [*times] * 3 * ROUNDS:
                start = time.perf_counter()
                words = [program, "dump", *flags, "--pid", str(process.pid)]
                subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
                times[program].append((time.perf_counter() - start) * 1000)
            name = "with native frames" if flags else "Python frames"
            print(f"| {name} | {spread(times[tracer], 1)} | {spread(times[spy], 1)} |")


def time_hand_overs(tracer: str, rig: str) -> None:
    print("\n| `fib(30)` with no options | times as long as untraced |\n|---|---|")
    for version in "3.9", "3.15":
        words = [f"{rig}/debian-{version}/usr/bin/python{version}", "-c", FIB]
        ratios = []
        for _ in range(ROUNDS):
            alone = float(subprocess.check_output(words))
            traced = subprocess.check_output([tracer, "-q", "-o", "t.pftrace", "--", *words])
            rows = json.loads(subprocess.check_output([tracer, "report", "--json", "t.pftrace"]))
            assert [row["calls"] for row in rows["rows"] if row["name"] == "fib"] == [FIB_CALLS]
            ratios.append(float(traced) / alone)
        print(f"| {version} | {spread(ratios, 1)} |")


def time_waits(tracer: str, python: str) -> None:
    print("\n| waits a second | the target's time | that of a process beside it |\n|---|---|---|")
    for work in "200", "1000", "3000":
        with (
            target(python, "-c", PING_PONG, work) as process,
            target(python, "-c", STUCK) as other,
        ):
            ratios: dict[int, list[float]] = {process.pid: [], other.pid: []}
            for pid in [*ratios] * 2 * ROUNDS:
                before = ask(process)
                with running(
                    [tracer, "-q", "--probes=sample", "-o", "t.pftrace", f"--pid={pid}"], cpu=0
                ):
                    time.sleep(0.4)
                    during = ask(process)
                ratios[pid].append(2 * during / (before + ask(process)))
            rate = ask(process, b"rate")
        print(f"| {rate:,.0f} | {' | '.join(spread(each, 3) for each in ratios.values())} |")


def main(tracer: str, rig: str) -> None:
    tracer, rig = os.path.abspath(tracer), os.path.abspath(rig)
    spy, python = f"{rig}/peers/3.13/bin/py-spy", f"{rig}/conda-3.13/bin/python"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        compare_samplers(tracer, spy, python)
        time_waits(tracer, python)
        compare_dumps(tracer, spy, python)
        time_hand_overs(tracer, rig)


if __name__ == "__main__":
    main(*sys.argv[1:])
