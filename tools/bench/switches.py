"""usage: switches.py TRACER RIG

What a capture adds to a context switch between two processes that it doesn't trace.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROUNDS = 9
# Two processes yield to each other on one CPU, at a real-time priority so that no third comes
# between. It prints the nanoseconds a switch of the best of 500 short stretches.
YIELDS = """
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}
int main(void) {
    cpu_set_t one;
    double best = 1e9;
    CPU_ZERO(&one);
    CPU_SET(0, &one);
    if (sched_setaffinity(0, sizeof(one), &one) ||
        sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 2 }))
        return perror("real-time priority on one CPU"), 1;
    if (!fork())
        for (prctl(PR_SET_PDEATHSIG, SIGKILL);;) sched_yield();
    for (int stretch = 0; stretch < 500; stretch++) {
        double start = now();
        for (int i = 0; i < 100; i++) sched_yield();
        double each = (now() - start) / 200;
        best = each < best ? each : best;
    }
    printf("%f\\n", best);
}
"""


@contextlib.contextmanager
def capturing(tracer: str, *flags: str) -> Iterator[int]:
    words = [tracer, "--no-config", "-o", "/dev/null", *flags]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as capture:
        try:
            assert capture.stderr
            line = capture.stderr.readline()
            if "recording" not in line:
                raise RuntimeError(line)
            time.sleep(0.3)
            yield capture.pid
        finally:
            capture.terminate()


@contextlib.contextmanager
def empty_cgroup() -> Iterator[str]:
    mounts = subprocess.check_output(["findmnt", "-t", "cgroup2", "-lno", "TARGET"], text=True)
    path = Path(mounts.splitlines()[0], f"bpftrace-py-bench-{os.getpid()}")
    path.mkdir()
    try:
        yield str(path)
    finally:
        path.rmdir()


def main(tracer: str, rig: str) -> None:
    python = [f"{rig}/conda-3.13/bin/python", "-c", "import os; print(flush=True); os.read(0, 1)"]
    with (
        tempfile.TemporaryDirectory() as folder,
        empty_cgroup() as cgroup,
        subprocess.Popen(python, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target,
    ):
        program = f"{folder}/yields"
        subprocess.run(["cc", "-O2", "-xc", "-", "-o", program], input=YIELDS.encode(), check=True)
        assert target.stdout
        target.stdout.readline()
        cases = {
            "of a Python, with `idle`": ["--pid", str(target.pid)],
            "of a Python, without": ["--pid", str(target.pid), "--events=-idle"],
            "of a cgroup that has no Python, with `idle`": ["--cgroup", cgroup],
        }
        alone = []
        added: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name, flags in cases.items():
                # Measured on both sides, which cancels the machine's drift.
                before = float(subprocess.check_output(program))
                with capturing(tracer, *flags):
                    during = float(subprocess.check_output(program))
                after = float(subprocess.check_output(program))
                alone += [before, after]
                added[name].append(during - (before + after) / 2)

    print(f"A switch takes {statistics.median(alone):.0f} ns with no capture.\n")
    print("| during a capture | ns added to a switch |\n|---|---|")
    for name, values in added.items():
        print(
            f"| {name} | {statistics.median(values):.0f} ({min(values):.0f} to {max(values):.0f}) |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
