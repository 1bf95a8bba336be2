"""usage: fleet.py TRACER RIG

What a fleet stores, and how fast ClickHouse takes and answers it. One minute of a Django worker is
recorded under the always-on rules. The engine copies its rows for each host and minute, with
figures that vary at random. For most of the day it copies only the rollups, since a report on
functions reads nothing else of it.
"""

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from servers import PROGRAMS, Server, serving

RULES = {"always": ["--probes=sample"], "slow": ["--slow=200ms", "--filter=origin==user"]}
REQUESTS_A_SECOND = 200
HOSTS, SERVICES = 1000, 10
RAW_MINUTES, ROLLED_MINUTES = 10, 30
EXPORTED_HOSTS = 100
CAPTURE_KEY = b"bpftrace-py-capture"
# Only a daemon's traces name their rule.
RULE = "if(has(slow_attempts, seeds.attempt), 'slow', 'always')"
TABLES = ["chunks", "functions", "stacks", "routes", "requests", "operations"]
# The options of each, and the minutes that it covers.
REPORTS = {
    "functions": ([], 1440),
    "a flame graph": (["-o", "x.svg"], 1440),
    "`--diff`": (["--diff", "version=0", "version=1"], 1440),
    "`--requests`": (["--requests"], RAW_MINUTES + ROLLED_MINUTES),
    "one host's functions": (["--host=7"], RAW_MINUTES + ROLLED_MINUTES),
}


def stall(pid: int) -> None:
    """Makes a slow request, as a noisy neighbour would."""
    os.kill(pid, signal.SIGSTOP)
    time.sleep(0.3)
    os.kill(pid, signal.SIGCONT)


def record_minute(tracer: str, server: Server) -> None:
    worker = int(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
    captures = [
        subprocess.Popen([tracer, "-q", f"--pid={worker}", "-d60s", f"-o{name}.pftrace", *flags])
        for name, flags in RULES.items()
    ]
    for second in range(62):
        start = time.monotonic()
        if second % 6 == 3:
            threading.Timer(0.02, stall, [worker]).start()
        server.send(REQUESTS_A_SECOND)
        time.sleep(max(0, start + 1 - time.monotonic()))
    if any(capture.wait() for capture in captures):
        raise RuntimeError("a capture failed")


class Engine:
    def __init__(self, url: str) -> None:
        self.url = url

    def run(self, statement: str) -> str:
        with urllib.request.urlopen(self.url, statement.encode()) as reply:
            return str(reply.read().decode())


@contextlib.contextmanager
def running_engine(rig: str) -> Iterator[Engine]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, str(PROGRAMS / "chdb_server.py"), str(port), "data"]
    with subprocess.Popen(words, env={"PYTHONPATH": f"{rig}/stores/site-packages"}) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield Engine(f"http://127.0.0.1:{port}")
        finally:
            process.terminate()


def measure_export(tracer: str, engine: Engine) -> None:
    Path("hosts").mkdir()
    for number in range(EXPORTED_HOSTS):
        for name in RULES:
            trace = bytearray(Path(f"{name}.pftrace").read_bytes())
            # A byte of the capture's id, or the copies would be taken for one.
            trace[trace.index(CAPTURE_KEY) + len(CAPTURE_KEY) + 1] = 128 + number
            Path(f"hosts/{name}-{number}.pftrace").write_bytes(trace)
    before = os.times()
    url = f"{engine.url}/?database=exported"
    seconds = seconds_of(tracer, "export", "-q", "--clickhouse", url, "hosts")
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    rows = sum(int(engine.run(f"SELECT count() FROM exported.{table}")) for table in TABLES)
    print(f"export: {rows / seconds:,.0f} rows a second; {rows // EXPORTED_HOSTS:,} rows and")
    print(f"{cpu / EXPORTED_HOSTS * 1000:.0f} ms of the sender's CPU for a host's minute")


def copied(column: str, kind: str) -> str:
    """An expression for a column of copy `n`, which begins `earlier` by some seconds."""
    if column in ("attempt", "chunk", "trace"):
        return f"cityHash64({column}, n)"
    if column in ("first_ns", "last_ns", "start_ns", "from_ns", "to_ns"):
        return f"{column} - 1000000000 * earlier"
    return f"{column} - earlier" if kind == "DateTime" else f"`{column}`"


def varied(column: str, kind: str) -> str:
    """Likewise, on host `h`."""
    labels = f"[concat('rule=', {RULE}), concat('host=', toString(h)), concat('service=', toString(h % {SERVICES})), concat('version=', toString(intDiv(h, {SERVICES}) % 2))]"
    known = {
        "host": "toString(h)",
        "labels": labels,
        "rule": RULE,
        "processes": "[toUInt64(h)]",
        "span_id": "lower(hex(bitOr(cityHash64(span_id, n), bitShiftLeft(toUInt64(1), 63))))",
    }
    plain = copied(column, kind)
    if plain[0] == "`" and kind.endswith("Int64") and column.endswith(("_ns", "calls", "samples")):
        return f"intDiv({column} * (2 + cityHash64(n, `row`) % 5) + 3, 4)"
    return known.get(column, plain)


def multiply(
    engine: Engine, source: str, table: str, copies: str, column_of: Callable[[str, str], str]
) -> None:
    lines = engine.run(f"DESCRIBE {source} FORMAT JSONEachRow").splitlines()
    columns = ", ".join(column_of(one["name"], one["type"]) for one in map(json.loads, lines))
    engine.run(
        f"""INSERT INTO bpftrace_py.{table} SELECT {columns} FROM ({copies}) AS copies
        CROSS JOIN (SELECT *, rowNumberInAllBlocks() AS `row` FROM {source}) AS seeds"""
    )


def size_of(engine: Engine, pattern: str) -> tuple[int, int]:
    while engine.run("SELECT table FROM system.merges"):
        time.sleep(1)
    parts = f"system.parts WHERE database = 'bpftrace_py' AND active AND match(table, '{pattern}')"
    rows, size = engine.run(f"SELECT sum(rows), sum(bytes_on_disk) FROM {parts}").split()
    return int(rows), int(size)


def generate(tracer: str, engine: Engine) -> int:
    """Returns the start of the newest minute, which is the last of its period."""
    export = [tracer, "export", "-q", *(f"{name}.pftrace" for name in RULES), "--clickhouse"]
    seconds_of(*export, f"{engine.url}/?database=seed")
    seconds_of(*export, engine.url)
    recorded = int(engine.run("SELECT toUInt32(min(started)) FROM seed.chunks"))
    newest = recorded - recorded % 300 - 360

    def add_minutes(first: int, count: int) -> None:
        copies = f"""SELECT number + {first * HOSTS} AS n, n % {HOSTS} AS h,
            {recorded - newest} + 60 * intDiv(n, {HOSTS}) AS earlier,
            (SELECT groupArray(attempt) FROM seed.chunks WHERE trace_file LIKE 'slow%') AS slow_attempts
            FROM numbers({HOSTS * count})"""
        for table in TABLES:
            multiply(engine, f"seed.{table}", table, copies, varied)

    add_minutes(RAW_MINUTES, ROLLED_MINUTES)
    rows, size = size_of(engine, "s$")
    print(f"{rows:,} rows; {size / HOSTS / ROLLED_MINUTES / 1000:.1f} kB for a host's minute")
    seconds = seconds_of(*export, engine.url) * 5 / ROLLED_MINUTES
    print(f"rolling up five minutes of {HOSTS:,} hosts: {seconds:.1f} s")
    older = f"SELECT number + 1 AS n, n * {60 * ROLLED_MINUTES} AS earlier FROM numbers({1440 // ROLLED_MINUTES - 1})"
    for table in "functions_5m", "stacks_5m", "chunks_5m", "chunks":
        engine.run(
            f"""CREATE TABLE exported.{table}_copy ENGINE = Memory AS
            SELECT * FROM bpftrace_py.{table} WHERE started < toDateTime({newest})"""
        )
        multiply(engine, f"exported.{table}_copy", table, older, copied)
    add_minutes(0, RAW_MINUTES)
    rows, size = size_of(engine, "_5m$")
    print(f"a day's rollups: {rows:,} rows, {size / 1e6:.0f} MB")
    return newest


def seconds_of(*words: str) -> float:
    start = time.monotonic()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def main(tracer: str, rig: str) -> None:
    tracer = os.path.abspath(tracer)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with serving(rig, "3.13", "Django") as server:
            record_minute(tracer, server)
        for name in RULES:
            print(f"a minute of {name}: {Path(f'{name}.pftrace').stat().st_size / 1000:.0f} kB")
        with running_engine(rig) as engine:
            measure_export(tracer, engine)
            newest = generate(tracer, engine)
            for name, (flags, minutes) in REPORTS.items():
                since = time.strftime("%FT%TZ", time.gmtime(newest - 60 * (minutes - 1)))
                words = [tracer, "report", "--clickhouse", engine.url, "--since", since, *flags]
                median = statistics.median(seconds_of(*words) for _ in range(3))
                print(f"{name}, of {minutes} minutes: {median:.2f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
