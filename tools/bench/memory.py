"""usage: memory.py TRACER RIG

What `--events memory` costs a server, beside memray and tracemalloc, and how fast its trace grows.
"""

import itertools
import os
import sys
import tempfile
import time
from collections.abc import Iterator

from servers import WARM_UP, Server, ratio, serving, traced_ratio
from switches import capturing

SECONDS = 60
CASES = {"`--events memory`": [], "its hooks alone": ["--memory-rate=1GiB"]}
PEERS = ["memray", "tracemalloc"]


def compare(tracer: str, rig: str, version: str, site: str) -> Iterator[float]:
    with serving(rig, version, site) as plain:
        for flags in CASES.values():
            with serving(rig, version, site) as server:
                yield traced_ratio(tracer, ["--events=memory", *flags], server, plain)
        for peer in PEERS:
            with serving(rig, version, site, peer) as server:
                yield ratio(server, plain, rounds=5)


def bytes_a_minute(tracer: str, server: Server) -> float:
    with tempfile.NamedTemporaryFile(suffix=".pftrace") as trace:
        with capturing(tracer, "--pid", str(server.pid), "--events=memory", "-o", trace.name):
            end = time.monotonic() + SECONDS
            while time.monotonic() < end:
                server.send(WARM_UP)
        return os.path.getsize(trace.name) * 60 / SECONDS


def main(tracer: str, rig: str) -> None:
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {0})
    print("| CPU time |", " | ".join([*CASES, *PEERS]), "|\n|---|---|---|---|---|")
    for site, version in itertools.product(["Django", "a loop"], ["3.11", "3.13"]):
        cells = " | ".join(f"{value:.3f}" for value in compare(tracer, rig, version, site))
        print(f"| {site}, {version} | {cells} |", flush=True)
    with serving(rig, "3.13", "Django") as server:
        print(
            f"\nUnder full load, Django's trace grows by {bytes_a_minute(tracer, server) / 1000:.0f} kB a minute."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
