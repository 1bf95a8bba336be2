"""Loads a server with a few slow requests among many, and compares the trace with its own log."""

import contextlib
import http.client
import math
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import TIMEOUT, Run
from reading import report
from requesting import serving
from rig import TRACER, with_libraries
from test_servers import UVICORN

CLIENTS = 16
HANDLER = "module==timed_site,func==handle"
# In milliseconds. The 99th percentile falls well inside the middling requests.
MIDDLING, THRESHOLD, SLOW = 40, 500, 1000
SERVERS = {
    "fastapi": f"{UVICORN} --factory timed_site:make_fastapi",
    "gevent": """-m gunicorn --bind=fd://{fd} --worker-class=gevent --log-level=warning
        --keep-alive=120 --timeout=0 timed_site:wsgi""",
    "uwsgi": """--plugin=python3 --http-socket=fd://{fd} --module=timed_site:wsgi --need-app --master
        --processes=2 --threads=8 --disable-logging --add-header=Connection:close""",
}


def send(port, requests):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
        for number, delay in requests:
            connection.request("GET", f"/{number}/{delay}")
            assert connection.getresponse().read() == b"null"


def record(server, source, delays, name, flags):
    """Returns the capture, and the duration that the server measured for each request."""
    program = "uwsgi-core" if server == "uwsgi" else source.python.path
    words = f"""-o {name}.pftrace --summary summary.json --probes {source.probes} {flags}
        -- {program} {SERVERS[server]}"""
    with serving(TRACER, words, with_libraries(source)) as (tracer, port):
        with ThreadPoolExecutor(CLIENTS) as pool:
            queue = iter(list(enumerate(delays)))
            for client in [pool.submit(send, port, queue) for _ in range(CLIENTS)]:
                client.result()
        tracer.send_signal(signal.SIGINT)
        stdout, stderr = tracer.communicate(timeout=TIMEOUT)
    result = Run(Path.cwd(), tracer.returncode, stdout, stderr)
    for key in "lost_events", "lost_returns", "lost_records", "lost_details", "short_files":
        assert result.summary[key] == 0, stderr
    own = dict(map(int, line.split()) for line in Path("durations").read_text().splitlines())
    Path("durations").unlink()
    assert sorted(own) == list(range(len(delays)))
    return result, own


def whole_slow_calls(flight):
    """Their durations. A call may be in several files."""
    found = {
        (call["tid"], call["total_ns"])
        for name in flight.summary["files"][:-1]
        for call in report(name, "--slowest-of=handle", "-n", "100")["slowest"]
        if call["module"] == "timed_site"
        and "cut" not in call
        and call["total_ns"] > THRESHOLD * 1e6
    }
    return sorted(duration for _, duration in found)


def check_triggers(server, source, delays, flags):
    trigger = f"--trigger {HANDLER},duration>{THRESHOLD}ms --last 10ms {flags}"
    result, own = record(server, source, delays, "flight", trigger)
    # A starved machine can make others slow too.
    slow = sorted(duration for duration in own.values() if duration > THRESHOLD * 1e6)
    assert len(slow) >= delays.count(SLOW)
    fired = result.summary["triggers"], result.summary["cut_triggers"]
    assert fired == (len(slow), 0), (slow, result.stderr)
    found = whole_slow_calls(result)
    assert found == pytest.approx(slow, rel=0.25), (found, slow)
    events, files = result.summary["ring_events"], len(result.summary["files"]) - 1
    return f"{events:,} events | {len(slow)} slow, in {files} files"


def check_percentile(server, source, delays):
    _, own = record(server, source, delays, "plain", f"--filter {HANDLER}")
    (row,) = (row for row in report("plain.pftrace")["rows"] if row["name"].endswith("handle"))
    p99 = sorted(own.values())[math.ceil(0.99 * len(own)) - 1]
    assert (row["calls"], row["p99_ns"]) == (len(own), pytest.approx(p99, rel=0.05)), (row, p99)
    return f"p99 {row['p99_ns'] / 1e6:.2f} ms, and by its own clock {p99 / 1e6:.2f} ms"


def check(server, source, count, slow_count, flags=""):
    """Returns a line of figures."""
    period = count // slow_count
    delays = [
        SLOW if n % period == period // 2 else MIDDLING if n % 25 == 1 else 0 for n in range(count)
    ]
    triggers = check_triggers(server, source, delays, flags)
    return f"| {server} | {triggers} | {check_percentile(server, source, delays)} |"
