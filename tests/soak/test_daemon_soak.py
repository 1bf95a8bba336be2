"""200 Pythons at a time come and go under the daemon. SOAK_MINUTES sets for how long."""

import os
import statistics
import time
from pathlib import Path

from attaching import descendants, status, target
from hosts import Host
from rig import PROGRAMS, PYTHONS

RULES = """
    [rule always]
    command = *comes_and_goes.py [0-9]*
    probes = auto
    filter = module==comes_and_goes
    rotate = 10s

    [rule slow]
    command = *comes_and_goes.py [0-9]*
    probes = auto
    filter = module==comes_and_goes
    trigger = func==<module> && duration>39s
    buffer = 1MB
"""
SLOTS = """
    for slot in $(seq 100); do
        for python in "$@"; do
            while :; do "$python" -S "$PROGRAM" $((20 + (slot + RANDOM) % 21)); done &
        done
        sleep 0.2
    done
    wait
"""


def use(host):
    """Anonymous kilobytes, descriptors and seconds of CPU, of the daemon and all its processes."""
    pids = [host.pid, *descendants(host.pid)]
    memory = sum(int(status(pid)["RssAnon"].split()[0]) for pid in pids)
    clocks = (
        time.clock_gettime(~pid << 3 | 2) for pid in pids
    )  # as clock_getcpuclockid() makes them
    return memory, sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids), sum(clocks)


def idle_share(host):
    time.sleep(10)
    before = use(host)[2]
    time.sleep(40)
    return (use(host)[2] - before) / 40


def test_memory_and_descriptors_stay_flat(stack):
    host = Host(stack)
    host.configure(RULES, "spool-size = 2MB")
    host.start()
    workers, at_first, idle = descendants(host.pid), use(host), idle_share(host)
    pythons = [PYTHONS[name].path for name in ("debian-3.9", "conda-3.13")]
    environment = {**os.environ, "PROGRAM": str(PROGRAMS / "comes_and_goes.py")}
    samples = []
    with target([*host.inside, "bash", "-c", SLOTS, "bash", *pythons], env=environment):
        for _ in range(int(float(os.environ["SOAK_MINUTES"]) * 12)):
            time.sleep(5)
            samples.append((*use(host), host.rule("always")["processes"]))
            if len(samples) % 12 == 0:
                print(
                    "kB in each process:",
                    *(status(pid)["RssAnon"].split()[0] for pid in workers),
                    flush=True,
                )
    host.wait_for_processes("always", 0)
    quarter = len(samples) // 4
    early, late = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    busy = (samples[-1][2] - samples[quarter][2]) / (5 * (len(samples) - 1 - quarter))
    final = host.status()
    print(
        f"idle: {idle:.3%} of a core, {at_first[0]} kB, {at_first[1]} descriptors; busy: {busy:.1%} of a core"
    )
    print(f"second quarter: {early[0]} kB, {early[1]} descriptors, {early[3]} processes")
    print(
        f"last quarter: {late[0]} kB, {late[1]} descriptors, {late[3]} processes; afterwards: {use(host)[:2]}"
    )
    print(
        final,
        Path(f"/proc/{workers[0]}/status").read_text().split("VmHWM:")[1].split()[0],
        "kB at the peak",
    )

    assert descendants(host.pid) == workers
    assert late[3] > 180
    assert late[0] < early[0] * 1.05 and late[1] < early[1] * 1.05
    # Each keeper holds on to about ten: the files and probes of the two interpreters.
    assert use(host)[1] < at_first[1] + 30
    assert [(rule["lost_events"], rule["failures"]) for rule in final["rules"]] == [(0, 0)] * 2
    assert idle < 0.001
