"""usage: servers.py TRACER RIG [WORD...]

A server's CPU time a request under --slow, beside OpenTelemetry's instrumentation and a hook
on every call that does nothing. Words choose among the sites and the versions.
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

ROUNDS = 100
REQUESTS = 24
WARM_UP = 300
CLIENTS = 4
PROGRAMS = Path(__file__).resolve().parents[2] / "tests/programs"
SITES = {
    "Django": "gunicorn --bind=fd://{fd} --log-level=warning measured_sites:in_django()",
    "a loop": "gunicorn --bind=fd://{fd} --log-level=warning measured_sites:in_loop()",
    "FastAPI": "uvicorn --fd={fd} --log-level=warning --factory measured_sites:in_fastapi",
}
PEERS = {"an empty hook": "floor", "OpenTelemetry": "otel"}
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
        """Several are under way at once, so that the server never waits for us."""
        clients = [http.client.HTTPConnection("127.0.0.1", self.port) for _ in range(CLIENTS)]
        for number in range(count + CLIENTS):
            client = clients[number % CLIENTS]
            if number >= CLIENTS:
                response = client.getresponse()
                if response.status != 200 or not response.read():
                    raise RuntimeError(f"status {response.status}")
            if number < count:
                client.request("GET", f"/items/{number % 50}")
            else:
                client.close()

    def measure(self) -> float:
        """Microseconds a request."""
        self.send(CLIENTS)  # the other server has had the caches
        before = cpu_ns(self.pid)
        self.send(REQUESTS)
        return (cpu_ns(self.pid) - before) / REQUESTS / 1000


@contextlib.contextmanager
def serving(rig: str, version: str, site: str, peer: str = "") -> Iterator[Server]:
    parts = [f"frameworks/{version}", f"libraries/{version}", "servers"]
    path = [str(PROGRAMS), *(f"{rig}/{part}/site-packages" for part in parts)]
    path += [f"{rig}/peers/otel-{version}", f"{rig}/memray/{version}"]
    env = {"PYTHONPATH": ":".join(path), "PEER": peer}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fd = listener.fileno()
        words = [f"{rig}/peers/{version}/bin/python", "-Bm", *SITES[site].format(fd=fd).split()]
        with subprocess.Popen(["taskset", "-c", "0", *words], pass_fds=[fd], env=env) as process:
            try:
                server = Server(process.pid, listener.getsockname()[1])
                server.send(WARM_UP)
                yield server
            finally:
                process.terminate()


def ratio(server: Server, plain: Server, rounds: int = ROUNDS) -> float:
    """They take short turns, which cancels the machine's drift."""
    server.send(WARM_UP)
    return statistics.median(server.measure() / plain.measure() for _ in range(rounds))


def traced_ratio(tracer: str, flags: list[str], server: Server, plain: Server) -> float:
    return traced_ratios(tracer, flags, server, plain)[0]


def traced_ratios(tracer: str, flags: list[str], server: Server, plain: Server) -> list[float]:
    """Of the server, and with the tracer's own CPU time at the server's full rate added to that.

    Two processes differ by a percent or so even untraced, so that is divided out.
    """
    untraced = ratio(server, plain)
    with capturing(tracer, "--pid", str(server.pid), *flags) as capture:
        alone = ratio(server, plain) / untraced
        before = cpu_ns(capture), cpu_ns(server.pid)
        while cpu_ns(server.pid) < before[1] + 2e9:
            server.send(WARM_UP)
        share = (cpu_ns(capture) - before[0]) / (cpu_ns(server.pid) - before[1])
    return [alone, alone * (1 + share)]


def compare(tracer: str, rig: str, version: str, site: str) -> Iterator[str]:
    with serving(rig, version, site) as plain:
        yield f"{statistics.median(plain.measure() for _ in range(ROUNDS)):.0f} µs"
        for flags in CASES.values():
            with serving(rig, version, site) as server:
                ratios = traced_ratios(tracer, ["--slow=200ms", *flags], server, plain)
                yield "{:.3f} ({:.3f})".format(*ratios)
        for peer in PEERS.values():
            with serving(rig, version, site, peer) as server:
                yield f"{ratio(server, plain):.3f}"


def main(tracer: str, rig: str, *words: str) -> None:
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {0})
    print("| server | alone |", " | ".join([*CASES, *PEERS]), "|\n|---|---|---|---|---|---|")
    for site, version in itertools.product(["Django", "FastAPI"], ["3.11", "3.13"]):
        if {*words} <= {site, version}:
            cells = " | ".join(compare(tracer, rig, version, site))
            print(f"| {site}, {version} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
