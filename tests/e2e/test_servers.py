"""Real servers under load fail no request, and each one sent inside a capture is in its trace."""

import contextlib
import http.client
import os
import re
import signal
from collections import Counter

import pytest
from attaching import attach, descendants, target
from harness import TIMEOUT
from requesting import serving
from rig import sources

CAPTURES = 3
REQUESTS = 30
HANDLERS = "module==served, func==counted or func==leaf or func==loaded"
GUNICORN = "-m gunicorn --bind=fd://{fd} --workers=2 --max-requests=100 --log-level=warning"
UVICORN = "-m uvicorn --fd={fd} --lifespan=off --log-level=warning"
UWSGI = """--plugin=python3 --http-socket=fd://{fd} --module=served:wsgi --need-app --master
    --processes=2 --disable-logging --add-header=Connection:close"""


@contextlib.contextmanager
def load(port):
    url = f"http://127.0.0.1:{port}/loaded"
    with target(["wrk", "-t1", "-c3", "-d1h", f"--timeout={TIMEOUT}s", url]) as wrk:
        yield
        wrk.send_signal(signal.SIGINT)
        report, _ = wrk.communicate(timeout=TIMEOUT)
    assert re.search(r"\b[1-9]\d* requests in", report), report
    assert not re.search("Socket errors|Non-2xx", report), report


def request(port):
    """Returns the pid that answered."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
        connection.request("GET", "/counted")
        response = connection.getresponse()
        assert response.status == 200
        return int(response.read())


def capture_requests(server, port, probes, recycles):
    with attach("--pid", server.pid, "--probes", probes, "-f", HANDLERS) as capture:
        present = {server.pid, *descendants(server.pid)}
        answered = Counter(request(port) for _ in range(REQUESTS))
        while recycles and answered.keys() <= present:
            answered[request(port)] += 1
        result = capture.stop()

    print(result.stderr)  # shown if the test fails
    for function in "counted", "leaf":
        calls = Counter((s.pid, s.depth, s.cut) for s in result.slices if s.function == function)
        depth = int(function == "leaf")
        assert calls == {(pid, depth, None): count for pid, count in answered.items()}
    assert "loaded" in {s.function for s in result.slices}
    assert {process["probes"] for process in result.summary["processes"]} == {probes}


def check(program, arguments, probes, recycles=False):
    """Returns what the server logged."""
    with serving(program, arguments) as (server, port):
        request(port)
        with load(port):
            for _ in range(CAPTURES):
                capture_requests(server, port, probes, recycles)
                request(port)
        assert server.poll() is None
        # Killed, since gunicorn complains when a shutdown catches a worker that is starting.
        os.killpg(server.pid, signal.SIGKILL)
        return server.communicate(timeout=TIMEOUT)[1]


@sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
@pytest.mark.parametrize("worker", ["", "--threads=3 --keep-alive=0"], ids=["sync", "threaded"])
def test_gunicorn(source, worker):
    arguments = f"{GUNICORN} {worker} served:wsgi"
    assert check(source.python.path, arguments, source.probes, recycles=True) == ""


@sources("debian-3.9-native", "debian-3.15-native", "conda-3.9-bridge", "conda-3.14t-bridge")
def test_uvicorn(source):
    assert check(source.python.path, f"{UVICORN} served:asgi", source.probes) == ""


@pytest.mark.parametrize("threads", ["", "--threads=3"], ids=["unthreaded", "threaded"])
def test_uwsgi(threads):
    """It loads libpython with dlopen(), and without threads it never lets go of the GIL."""
    log = check("uwsgi-core", f"{UWSGI} {threads}", "bridge")
    assert log.count("spawned uWSGI worker") == 2, log
    assert "Traceback" not in log
