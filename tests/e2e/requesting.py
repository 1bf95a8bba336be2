"""Sends requests, and reads what a trace says of them."""

import contextlib
import gzip
import http.client
import os
import socket
from pathlib import Path

from attaching import target
from harness import TIMEOUT, wait_until
from perfetto import query
from reading import convert, report, tool
from rig import PROGRAMS, RIG

SECRET = "hunter2"
STORE = PROGRAMS / "store"
UVICORN = "-m uvicorn --fd={fd} --log-level=critical --lifespan=off --factory"


def with_frameworks(python, **more):
    parts = [f"frameworks/3.{python.minor}", f"libraries/3.{python.minor}", "servers"]
    path = [PROGRAMS, STORE, *(RIG / part / "site-packages" for part in parts)]
    return {**os.environ, "PYTHONPATH": ":".join(map(str, path)), **more}


@contextlib.contextmanager
def serving(program, arguments, env=None):
    """The server, and its port. It is handed the socket, so no request can come too early."""
    env = env or {**os.environ, "PYTHONPATH": f"{PROGRAMS}:{RIG}/servers/site-packages"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # uvicorn doesn't set this on a socket it is handed, and each reply would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fd = listener.fileno()
        with target([program, *arguments.format(fd=fd).split()], pass_fds=[fd], env=env) as server:
            yield server, listener.getsockname()[1]


def trace_id(number):
    return f"{number:032x}"


def fetch(port, path, number=None, method="GET", body=None, headers=()):
    """Returns the status. With a number, the request has that for its trace id."""
    headers = dict(headers)
    if number:
        headers["traceparent"] = f"00-{trace_id(number)}-{number:016x}-01"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.read()
        return response.status


def marked(file, name):
    """The file, and its line that has the comment `# @name`."""
    lines = Path(file).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# @{name}"))
    return str(file), number


def place(item):
    return item["file"], item["line"]


class Requests:
    def __init__(self, *words):
        found = report("--requests", "--limit=0", *words)
        assert (found["incomplete"], found["lost_events"]) == (False, 0)
        self.routes = {route["name"]: route for route in found["routes"]}
        self.counts = {name: route["count"] for name, route in self.routes.items()}
        self.errors = {name: r["errors"] for name, r in self.routes.items() if r["errors"]}
        self.kept = found["requests"]
        for request in self.kept:
            split = dict(request["split"])
            total = split.pop("total_ns")
            assert sum(ns for key, ns in split.items() if key.endswith("_ns")) == total, request
            assert total == request["total_ns"]

    def only(self, **fields):
        found = [request for request in self.kept if fields.items() <= request.items()]
        assert len(found) == 1, (fields, found)
        return found[0]


def written_so_far():
    """By a capture that is going on."""
    wait_until(lambda: Path("t.pftrace").stat().st_size)
    return report("--requests", "t.pftrace")


def main_part(request):
    """Waiting for a CPU is the machine's doing."""
    parts = {key[:-3]: ns for key, ns in request["split"].items() if key.endswith("_ns")}
    return max(parts.keys() - {"total", "preempted"}, key=parts.get)


def main_wait(request):
    return next(wait for wait in request["waits"] if wait["kind"] == main_part(request))


def texts(request):
    return [operation["text"] for operation in request["operations"]]


def assert_no_secret(trace, *outputs):
    """In the trace as Perfetto reads it, and in all that can be made from it."""
    strings = "select string_value as text from args union select name from slice"
    outputs = [*outputs, str(query(trace, strings))]
    for words in [], ["--requests"], ["--requests", "--json"], ["--tree"], ["--by=line"]:
        outputs.append(tool("report", "--limit=0", *words, trace).stdout)
    for suffix in "html", "json", "txt", "csv", "folded", "svg", "pprof":
        made = Path(convert(trace, f"converted.{suffix}")).read_bytes()
        outputs.append(gzip.decompress(made) if suffix == "pprof" else made)
    for output in map(str, outputs):
        at = output.find(SECRET)
        assert at < 0, output[max(0, at - 200) : at + 200]
