"""usage: servers.py TRACER RIG [WORD...]

A server's CPU time a request under --slow, beside OpenTelemetry's instrumentation. Words choose
among the sites and the versions.
"""

import contextlib
import http.client
import itertools
import os
import socket
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from switches import capturing

ROUNDS = 15
REQUESTS = 300
PROGRAMS = Path(__file__).resolve().parents[2] / "tests/programs"
SITES = {
    "Django": "gunicorn --bind=fd://{fd} --log-level=warning measured_sites:in_django()",
    "FastAPI": "uvicorn --fd={fd} --log-level=warning --factory measured_sites:in_fastapi",
}
CASES = {"`--filter origin==user`": ["--filter=origin==user"], "no filter": []}


def cpu_ns(pid: int) -> int:
    """Of a process's threads and descendants."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [int(word) for task in tasks for word in (task / "children").read_text().split()]
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    return own + sum(map(cpu_ns, children))


class Server:
    def __init__(self, pid: int, port: int) -> None:
        self.pid, self.port = pid, port

    def send(self, count: int) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            for number in range(count):
                connection.request("GET", f"/items/{number % 50}")
                response = connection.getresponse()
                if response.status != 200 or not response.read():
                    raise RuntimeError(f"status {response.status}")

    def measure(self) -> float:
        """Microseconds a request, once the interpreter has specialised its code again."""
        self.send(REQUESTS // 3)
        before = cpu_ns(self.pid)
        self.send(REQUESTS)
        return (cpu_ns(self.pid) - before) / REQUESTS / 1000


@contextlib.contextmanager
def serving(rig: str, version: str, site: str, otel: bool) -> Iterator[Server]:
    parts = [f"frameworks/{version}", f"libraries/{version}", "servers"]
    path = [str(PROGRAMS), *(f"{rig}/{part}/site-packages" for part in parts)]
    env = {"PYTHONPATH": ":".join([*path, f"{rig}/peers/otel-{version}"]), "OTEL": "1" * otel}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fd = listener.fileno()
        words = [f"{rig}/conda-{version}/bin/python", "-Bm", *SITES[site].format(fd=fd).split()]
        with subprocess.Popen(["taskset", "-c", "0", *words], pass_fds=[fd], env=env) as process:
            try:
                server = Server(process.pid, listener.getsockname()[1])
                server.send(REQUESTS)
                yield server
            finally:
                process.terminate()


def compare(tracer: str, plain: Server, instrumented: Server) -> list[str]:
    """Each ratio is to the plain server's time just before and after, which cancels drift."""
    alone = [plain.measure()]
    ratios: dict[str, list[float]] = {name: [] for name in [*CASES, "OpenTelemetry"]}
    for _, name in itertools.product(range(ROUNDS), ratios):
        if name in CASES:
            with capturing(tracer, "--pid", str(plain.pid), "--slow=200ms", *CASES[name]):
                during = plain.measure()
        else:
            during = instrumented.measure()
        alone.append(plain.measure())
        ratios[name].append(during / statistics.mean(alone[-2:]))
    quartiles = (statistics.quantiles(values) for values in ratios.values())
    return [
        f"{statistics.median(alone):.0f} µs",
        *(f"{middle:.3f} ({low:.2f} to {high:.2f})" for low, middle, high in quartiles),
    ]


def main(tracer: str, rig: str, *words: str) -> None:
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {0})
    print("| server | alone |", " | ".join(CASES), "| OpenTelemetry |\n|---|---|---|---|---|")
    for site, version in itertools.product(SITES, ["3.11", "3.13"]):
        if not {*words} <= {site, version}:
            continue
        with serving(rig, version, site, False) as plain, serving(rig, version, site, True) as otel:
            print(
                f"| {site}, {version} |", " | ".join(compare(tracer, plain, otel)), "|", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
