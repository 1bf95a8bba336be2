"""What is measured: each workload, with its interpreter and the tracers that can run there."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import contenders as peer
from contenders import Contender, ours

PYPERFORMANCE = [
    "comprehensions",
    "coroutines",
    "deepcopy",
    "deltablue",
    "float",
    "generators",
    "go",
    "hexiom",
    "nbody",
    "nqueens",
    "raytrace",
    "richards",
    "spectral_norm",
]


@dataclass
class Case:
    name: str
    python: str
    workload: str  # the arguments of workloads.py; empty for `-c pass`
    contenders: list[Contender]
    share: float = 1  # of the rounds: more for a short case, fewer for a long one


def private_copy(rig: Path, folder: Path) -> str:
    """bpftrace arms a probe for every process that runs the file."""
    (folder / "bin").mkdir()
    (folder / "lib").symlink_to(rig / "debian-3.9/usr/lib")
    return str(shutil.copy(rig / "debian-3.9/usr/bin/python3.9", folder / "bin"))


def all_cases(tracer: str, rig: Path, folder: Path) -> list[Case]:
    py311, py313, py314t = (f"{rig}/peers/{name}/bin/python" for name in ("3.11", "3.13", "3.14t"))
    py39 = private_copy(rig, folder)
    base = [peer.UNTRACED, ours(tracer)]
    floors = [peer.EMPTY_CALLBACKS, peer.CLOCK_CALLBACKS]
    usual = [*base, peer.TRACE0, peer.VIZTRACER, peer.PROFILE, peer.PY_SPY]
    native = [
        peer.UNTRACED,
        ours(tracer, "--probes=native"),
        peer.EMPTY_PROGRAM,
        peer.BPFTRACE_SCRIPT,
    ]
    native.append(ours(tracer, "--probes=bridge", name="bpftrace-py, bridge"))
    quiet = [
        ours(tracer, "--filter=func!=fib", name="rejected", records=False),
        ours(tracer, "--start-stopped", name="stopped", records=False),
        ours(tracer, "--start-on=never", name="outside a window", records=False),
    ]
    return [
        Case("fib, 3.13", py313, "recursion 30", [*usual, *floors]),
        # Short enough for trace0's buffers, which drop events in the case above.
        Case("short fib, 3.13", py313, "recursion 26", [*base, peer.TRACE0, *floors], 5),
        Case("fib, 3.11", py311, "recursion 30", [*base, peer.VIZTRACER, peer.PROFILE, *floors]),
        Case("fib, 3.9, native", py39, "recursion 23", native, 3),
        Case("fib, by command", py313, "recursion 30", [*base, peer.VIZTRACER_COMMAND], 0.6),
        *(Case(name, py313, name, [*usual[:-1], floors[1]]) for name in [*PYPERFORMANCE, "tasks"]),
        Case("django", py313, "django", usual, 2),
        Case("training", py313, "training", usual, 0.6),
        Case(
            "threads, 3.14t", py314t, "threads 28", [*base, peer.TRACE0, peer.VIZTRACER, floors[1]]
        ),
        Case("processes", py313, "processes", [*base, peer.TRACE0, peer.VIZTRACER_COMMAND], 0.6),
        Case("not recorded", py313, "against_c", [peer.UNTRACED, *quiet]),
        Case("fib(32)", py313, "recursion 32", base, 2),
        Case("100 M calls", py313, "recursion 30 38", base, 0.6),
        Case(
            "100 M calls, on every core",
            py314t,
            f"threads 30 {38 // len(os.sched_getaffinity(0)) or 1}",
            base,
            0.6,
        ),
        Case("-c pass", py313, "", base, 3),
        Case("-c pass, native", py39, "", base, 3),
    ]
