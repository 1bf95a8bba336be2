"""Attaches to a loaded server again and again, and kills or stops the tracer's processes at random."""

import contextlib
import os
import random
import signal
import statistics
import time
from collections import Counter

from attaching import GONE, Capture, descendants, own_cgroup, semaphores, wait_until_empty
from checked_load import Load, checked_server, state_of
from harness import TIMEOUT, children, wait_until
from reading import report
from soaking import is_under_ptrace, noting, prompt, wait_for

ON_ANY_PROBES = "--events=+gil,+audit,+samples,+native"
EVERY_KIND = [f"{ON_ANY_PROBES},+c,+async,+requests,+memory", "--values=work"]
FATES = ["ends"] * 6 + ["killed"] * 2 + ["stopped"] * 2
MOMENTS = ["ptrace", "attach", "recording", "detach"]
# A hold ends within a second, and a request may meet one at attach and one at detach.
STALL_SECONDS = 5
CYCLES_TO_SETTLE = 500
# The allocators vary by this much. A page for each capture is more from 2,000 captures on.
SLACK = {"mappings": 40, "memory_kb": 6000}


def flags_for(python, chance):
    choices = [["--probes=bridge", *EVERY_KIND]] * 3
    choices += [["--slow=5ms", *EVERY_KIND], ["--probes=sample", "--events=+native"]]
    if python.has_probes:
        choices += [["--probes=native", ON_ANY_PROBES], ["--probes=auto", ON_ANY_PROBES]]
    return chance.choice(choices)


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(*GONE):
            os.kill(pid, number)


def record(capture, chance):
    capture.wait_until_recording()
    time.sleep(chance.uniform(0, 0.1))
    result = capture.stop()
    assert result.summary["skipped"] == [], result.stderr
    assert not report(result.trace)["incomplete"]


def disturb(capture, fate, worker, attach_time, chance):
    front = capture.process.pid
    with prompt():
        wait_for(chance.choice(MOMENTS), capture, worker, attach_time)
        chain = [front, *descendants(front)]
        victims = chance.choice([chain, *([pid] for pid in chain)])
        signal_all(victims, signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    if fate == "stopped":
        time.sleep(chance.choice([0.02, 0.05, 0.2, 0.2, 1.2]))
        signal_all(victims, signal.SIGCONT)
    capture.process.send_signal(signal.SIGINT)
    capture.process.wait(TIMEOUT)


def is_released(python, port, worker):
    return not state_of(port)["hooked"] and not (python.has_probes and any(semaphores(worker)))


def check_growth(states):
    """The first fifth is warm-up."""
    fifth = len(states) // 5
    for key, slack in {**SLACK, "descriptors": 0}.items():
        parts = states[fifth : 2 * fifth], states[-fifth:]
        early, late = (statistics.median_low(state[key] for state in part) for part in parts)
        print(f"{key} went from {early} to {late}")
        assert late <= early + slack


def attach_under_load(python, cycles, seed):
    chance, fates, states, attach_time = random.Random(seed), Counter(), [], 0.2
    with own_cgroup() as cgroup, checked_server(python) as (server, port):
        worker = state_of(port)["pid"]
        with Load(port, clients=3, pause=0.02) as load:
            for number in range(cycles):
                flags, fate = flags_for(python, chance), chance.choice(FATES)
                with (
                    noting(f"in cycle {number} of seed {seed}, {fate}, with {flags}"),
                    Capture("--pid", server.pid, *flags, cgroup=cgroup) as capture,
                ):
                    if fate == "ends":
                        record(capture, chance)
                    else:
                        disturb(capture, fate, worker, attach_time, chance)
                    wait_until_empty(cgroup)
                    load.check()
                    assert children(server.pid) == [worker] and not is_under_ptrace(worker)
                    wait_until(lambda: is_released(python, port, worker))
                    assert load.longest < STALL_SECONDS
                fates[fate] += 1
                if number % 10 == 0:
                    states.append(state_of(port))
    print(f"{python.name}: {dict(fates)}; {load.replies:,} replies, in up to {load.longest:.2f} s")
    assert load.replies >= cycles
    if cycles >= CYCLES_TO_SETTLE:
        check_growth(states)
