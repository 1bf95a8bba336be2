"""usage: always_on.py TRACER RIG

The CPU time of the daemon's processes under the rule that samples everything, over that of the 50
Pythons that it samples. It runs itself again in a pid namespace, so that those are all it sees.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from samples import WORKERS, running, target
from servers import cpu_ns

PROCESSES = 50
SECONDS, ROUNDS = 5, 5
LOADS = {
    "never wait": WORKERS.replace("time.sleep(0.005 * (count - 1))", ""),
    "work for a few ms, and sleep": WORKERS,
}
CONFIG = """[daemon]
spool = {0}/spool
socket = {0}/control
[rule always]
all = yes
probes = sample
"""


def measure(daemon: int, workers: int) -> tuple[float, float]:
    """The cores that each keeps busy."""
    before = cpu_ns(daemon), cpu_ns(workers)
    time.sleep(SECONDS)
    return (cpu_ns(daemon) - before[0]) / SECONDS / 1e9, (
        cpu_ns(workers) - before[1]
    ) / SECONDS / 1e9


def main(tracer: str, rig: str) -> None:
    if os.getpid() != 1:
        unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*unshare, *sys.orig_argv])
    print("| 50 Pythons that | their cores | ours | ours over theirs |\n|---|---|---|---|")
    for name, program in LOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "daemon.ini")
            config.write_text(CONFIG.format(folder))
            with (
                target(f"{rig}/conda-3.13/bin/python", "-c", program, str(PROCESSES)) as workers,
                running([tracer, "daemon", "--config", folder]) as daemon,
            ):
                time.sleep(SECONDS)
                rounds = [measure(daemon.pid, workers.pid) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {theirs:.2f} | {ours:.4f} | {ours / theirs:.2%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
