"""Attaches to one busy, self-checking program again and again, or kills the tracer as it does."""

import contextlib
import itertools
import json
import os
import random
import re
import select
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

from attaching import (
    GONE,
    Capture,
    ask,
    attach,
    bridge_mappings,
    descendants,
    kill,
    own_cgroup,
    semaphores,
    status,
    target,
    threads,
    wait_until_empty,
)
from harness import TIMEOUT, wait_until
from perfetto import query
from rig import PROGRAMS, PYTHONS

# Each interpreter, and the probes that take turns on it.
PLANS = {
    "debian-3.9": ["native", "bridge"],
    "conda-3.11": ["bridge"],
    "conda-3.13": ["bridge"],
    "conda-3.14t": ["bridge"],
}
# The first leaves a count that needs no reader. The last rejects what the next must see again.
FILTERS = ["func==marked", None, "module==churn, func!=marked"]
MORE_HOOKS = "--events=+memory,+requests"
MARKS = 5
DROWSY_MARKS = 30_000  # about as many as put a process to sleep, so that some windows race that
THREADS = 3
READ_EVERY = 25
CYCLES_TO_SETTLE = 100
# What the allocators vary by. Over 1,000 cycles, a leak of one page in each is past both.
SLACK = {"mappings": 12, "memory_kb": 2048}

VICTIMS = ["front", "recorder", "keeper", "all"]
MOMENTS = ["ptrace", "ptrace", "attach", "ptrace", "recording", "attach", "detach"]
# Only the first attach maps the bridge, so targets are replaced often.
KILLS_PER_TARGET = 3
KEEPERS_DESCRIPTORS = 3


@contextlib.contextmanager
def churning(python):
    with target([python.path, PROGRAMS / "churn.py"]) as process:
        yield process
        ending = process.communicate(timeout=TIMEOUT), process.returncode
        assert ending == (("", ""), 0), ending


def report(process, marks=0):
    return json.loads(ask(process, marks))


def is_released(process, python, state):
    return not any(state["hooked"]) and not (python.has_probes and any(semaphores(process.pid)))


def cycle(process, python, probes, filter, read):
    """Returns the program's state after it."""
    flags = ["--pid", process.pid, "--probes", probes, *(["-f", filter] if filter else [])]
    flags += [MORE_HOOKS] * (probes == "bridge" and not filter)
    with attach(*flags) as capture:
        during = report(process, MARKS)
        result = capture.stop()
    after = report(process, MARKS)
    assert during["hooked"] == [probes == "bridge"] * THREADS, f"{during}\n{result.stderr}"
    assert is_released(process, python, after), after

    if filter == FILTERS[0]:
        assert result.summary["calls"] == MARKS * THREADS, result.stderr
    if read:
        marks = Counter(s.utid for s in result.slices if s.function == "marked")
        expected = [] if filter == FILTERS[-1] else [MARKS] * THREADS
        assert list(marks.values()) == expected, marks
    return after


@contextlib.contextmanager
def noting(text):
    try:
        yield
    except Exception as error:
        error.add_note(text)
        raise


def attach_repeatedly(name, cycles):
    python, plan = PYTHONS[name], PLANS[name]
    turns = zip(range(cycles), itertools.cycle(plan), itertools.cycle(FILTERS))
    states, bridges = [], set()
    with churning(python) as process:
        descriptors = report(process)["descriptors"]
        for number, probes, filter in turns:
            with noting(f"in cycle {number}, on {probes}, with filter {filter}"):
                read = number < len(plan) * len(FILTERS) or number % READ_EVERY == 0
                states.append(cycle(process, python, probes, filter, read))
                assert states[-1]["descriptors"] == descriptors, states[-1]
                if probes == "bridge":
                    bridges.add(bridge_mappings(process.pid))
                    assert len(bridges) == 1, bridges

    if cycles >= CYCLES_TO_SETTLE:
        check_growth(name, states)


def switch_repeatedly(name, windows):
    """Returns how often the program had fallen asleep when a window opened."""
    python = PYTHONS[name]
    with churning(python) as process:
        report(process)
        with attach("--pid", process.pid, "--probes", "bridge", "--start-stopped") as capture:
            for number in range(1, windows + 1):
                for _ in range(random.randrange(4)):
                    report(process, DROWSY_MARKS)
                    time.sleep(random.uniform(0, 0.02))
                capture.switch(signal.SIGUSR1, b"started", number)
                report(process, MARKS)
                capture.switch(signal.SIGUSR2, b"stopped", number)
            result = capture.stop()
        assert is_released(process, python, report(process, MARKS))
    [[marks], [wakes]] = query(
        result.trace,
        "select count(*) as count from slice where name = 'marked (churn)'",
        "select count(*) as count from slice where name = 'starting'",
    )
    assert marks["count"] == windows * MARKS * THREADS
    return wakes["count"]


def govern(name, probes, seconds):
    """Returns how often it backed off."""
    python = PYTHONS[name]
    with churning(python) as process:
        report(process)
        flags = ["--probes", probes, "--max-overhead", 0.3, "--duration", seconds]
        with attach("--pid", process.pid, *flags) as capture:
            result = capture.wait()
        assert is_released(process, python, report(process, MARKS))
    assert [entry["reason"] for entry in result.summary["processes"] if "reason" in entry] == []
    query(result.trace)
    return result.summary["pauses"] + len(result.summary["muted"])


def check_growth(name, states):
    """The first tenth is warm-up."""
    cycles, tenth = len(states), len(states) // 10
    for key, slack in SLACK.items():
        early, late = (
            statistics.median_low(state[key] for state in part)
            for part in (states[tenth : 2 * tenth], states[-tenth:])
        )
        print(f"{name}: {key} went from {early} to {late} in {cycles} cycles")
        assert late <= early + slack, f"{key} grew from {early} to {late}"


def is_under_ptrace(pid):
    for tid in threads(pid):
        with contextlib.suppress(*GONE), open(f"/proc/{tid}/status", "rb", buffering=0) as file:
            if b"TracerPid:\t0\n" not in file.read(1024):
                return True
    return False


@contextlib.contextmanager
def prompt():
    """An ordinary process would often wait for a core until the keeper had left again."""
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def wait_for(moment, capture, pid, attach_time):
    if moment == "ptrace":
        # The tracer's first words mean that the chance has passed.
        while not is_under_ptrace(pid):
            if select.select([capture.process.stderr], [], [], 0.0001)[0]:
                return
        if random.random() < 0.7:
            time.sleep(random.expovariate(1 / 0.0005))
    elif moment == "attach":
        # Mostly late, since the tracer loads its BPF before it touches the target.
        time.sleep(random.triangular(0, attach_time, attach_time))
    else:
        capture.wait_until_recording()
        if moment == "detach":
            capture.process.send_signal(signal.SIGINT)
        time.sleep(random.uniform(0, 0.05))


def kill_tracer(pid, probes, victim, moment, attach_time, cgroup):
    """Returns, once all of the tracer has gone, whether the target was under ptrace at the blow."""
    flags = ["--pid", pid, "--probes", probes, "-f", FILTERS[0]]
    flags += [MORE_HOOKS] * (probes == "bridge" and moment != "ptrace")
    with Capture(*flags, cgroup=cgroup) as capture:
        front = capture.process.pid
        with prompt():
            wait_for(moment, capture, pid, attach_time)
            # One that doesn't exist yet is stood in for by its parent.
            chain = [front, *descendants(front)]
            inside = is_under_ptrace(pid)
            kill(*(chain[::-1] if victim == "all" else chain[: VICTIMS.index(victim) + 1][-1:]))
        if victim != "front":
            capture.process.send_signal(signal.SIGINT)
        capture.process.wait(TIMEOUT)
        wait_until_empty(cgroup)
    return inside


def has_whole_bridge(pid):
    """A port's code, which isn't at the file's start, is mapped last."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    return bool(re.search(r" r-xp (?!0+ )\w+ .*/memfd:bpftrace-py-bridge", maps))


def check_survivor(process, python, before, may_leak):
    """Returns its state."""
    assert not is_under_ptrace(process.pid)
    assert status(process.pid)["State"][0] not in "Tt", "the target is stopped"
    wait_until(lambda: is_released(process, python, report(process)))
    after = report(process)
    left = [
        heritable for fd, heritable in after["descriptors"].items() - before["descriptors"].items()
    ]
    assert before["descriptors"].items() <= after["descriptors"].items(), (before, after)
    assert len(left) <= KEEPERS_DESCRIPTORS * may_leak and not any(left), (before, after)
    return after


def time_to_attach(python, probes):
    with churning(python) as process:
        report(process)
        start = time.monotonic()
        with attach("--pid", process.pid, "--probes", probes, "-f", FILTERS[0]) as capture:
            took = time.monotonic() - start
            capture.stop()
    return took


def kill_repeatedly(name, probes, kills):
    """Returns how many kills came while the target was under ptrace."""
    python = PYTHONS[name]
    moments = [m if probes == "bridge" or m != "ptrace" else "attach" for m in MOMENTS]
    blows = list(zip(range(kills), itertools.cycle(VICTIMS), itertools.cycle(moments)))
    attach_time = time_to_attach(python, probes)
    hits = 0
    for first in range(0, kills, KILLS_PER_TARGET):
        with own_cgroup() as cgroup, churning(python) as process:
            state = report(process)
            for number, victim, moment in blows[first : first + KILLS_PER_TARGET]:
                with noting(f"after kill {number}, of {victim}, at {moment}"):
                    # Once the bridge is there, it closes the descriptors itself.
                    may_leak = victim in ("keeper", "all") and not has_whole_bridge(process.pid)
                    hits += kill_tracer(process.pid, probes, victim, moment, attach_time, cgroup)
                    state = check_survivor(process, python, state, may_leak)
            with noting(f"in a whole capture after {blows[first : first + KILLS_PER_TARGET]}"):
                cycle(process, python, probes, FILTERS[0], read=False)
    print(f"{name}, {probes}: {hits} of {kills} kills came while the target was under ptrace")
    return hits
