"""usage: fleet.py TRACER RIG [HOSTS MINUTES]

What a fleet stores, and how fast ClickHouse takes and answers it. One minute of a Django worker is
recorded under the always-on rules. The engine copies its rows for each host and minute, with
figures that vary at random.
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
from collections.abc import Iterator
from pathlib import Path

from servers import PROGRAMS, Server, serving

RULES = {"always": ["--probes=sample"], "slow": ["--slow=200ms", "--filter=origin==user"]}
REQUESTS_A_SECOND = 200
EXPORTED_HOSTS = 100
TABLES = ["chunks", "functions", "stacks", "routes", "requests", "operations"]
VIEWS = {
    "functions": [],
    "requests": ["--requests"],
    "flame graph": ["-o", "x.svg"],
    "`--diff`": ["--diff", "version=0", "version=1"],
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
    host = os.uname().nodename.encode()
    Path("hosts").mkdir()
    for number in range(EXPORTED_HOSTS):
        for name in RULES:
            trace = Path(f"{name}.pftrace").read_bytes()
            other = str(number).zfill(len(host)).encode()
            Path(f"hosts/{name}-{number}.pftrace").write_bytes(trace.replace(host, other, 1))
    seconds, before = 0.0, os.times()
    for trace_path in Path("hosts").iterdir():
        start = time.monotonic()
        url = f"{engine.url}/?database=exported"
        subprocess.run([tracer, "export", "-q", "--clickhouse", url, trace_path], check=True)
        seconds += time.monotonic() - start
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    rows = sum(int(engine.run(f"SELECT count() FROM exported.{table}")) for table in TABLES)
    print(f"export: {rows / seconds:,.0f} rows a second; {rows // EXPORTED_HOSTS:,} rows and")
    print(f"{cpu / EXPORTED_HOSTS * 1000:.0f} ms of the sender's CPU for a host's minute")


def varied(column: str, kind: str) -> str:
    """An expression for a column of copy `n`, which is on host `h` and `m` minutes earlier."""
    factor = "(2 + cityHash64(n, `row`) % 5)"
    known = {
        "started": "started - 60 * m",
        "minute": "minute - 60 * m",
        "host": "concat('web-', toString(h))",
        "labels": "[concat('host=web-', toString(h)), concat('version=', toString(h % 2))]",
        "span_id": "lower(hex(bitOr(cityHash64(span_id, n), bitShiftLeft(toUInt64(1), 63))))",
    }
    if column in ("attempt", "chunk", "trace"):
        return f"cityHash64({column}, n)"
    if column in ("start_ns", "first_ns", "last_ns"):
        return f"{column} - 60000000000 * m"
    if kind.endswith("Int64") and (column.endswith("_ns") or column in ("calls", "samples")):
        return f"intDiv({column} * {factor} + 3, 4)"
    return known.get(column, f"`{column}`")


def generate(tracer: str, engine: Engine, hosts: int, minutes: int) -> None:
    traces = [f"{name}.pftrace" for name in RULES]
    for url in engine.url, f"{engine.url}/?database=seed":
        subprocess.run([tracer, "export", "-q", "--clickhouse", url, *traces], check=True)
    for table in TABLES:
        lines = engine.run(f"DESCRIBE seed.{table} FORMAT JSONEachRow").splitlines()
        columns = ", ".join(varied(one["name"], one["type"]) for one in map(json.loads, lines))
        engine.run(f"TRUNCATE TABLE bpftrace_py.{table}")
        engine.run(
            f"""INSERT INTO bpftrace_py.{table} SELECT {columns}
            FROM (SELECT number AS n, n % {hosts} AS h, intDiv(n, {hosts}) AS m FROM numbers({hosts * minutes})) AS copies
            CROSS JOIN (SELECT *, rowNumberInAllBlocks() AS `row` FROM seed.{table}) AS seeds"""
        )
    while engine.run("SELECT table FROM system.merges"):
        time.sleep(1)
    sizes = "SELECT sum(rows), sum(bytes_on_disk) FROM system.parts WHERE database = 'bpftrace_py' AND active"
    rows, size = map(int, engine.run(sizes).split())
    print(f"{hosts:,} hosts for {minutes} minutes: {rows:,} rows,")
    print(f"{size / hosts / minutes / 1000:.1f} kB for a host's minute")


def seconds_of(*words: str) -> float:
    start = time.monotonic()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def main(tracer: str, rig: str, hosts: str = "1000", minutes: str = "60") -> None:
    tracer = os.path.abspath(tracer)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with serving(rig, "3.13", "Django") as server:
            record_minute(tracer, server)
        for name in RULES:
            print(f"a minute of {name}: {Path(f'{name}.pftrace').stat().st_size / 1000:.0f} kB")
        with running_engine(rig) as engine:
            measure_export(tracer, engine)
            generate(tracer, engine, int(hosts), int(minutes))
            for view, flags in VIEWS.items():
                words = [tracer, "report", "--clickhouse", engine.url, *flags]
                median = statistics.median(seconds_of(*words) for _ in range(3))
                print(f"{view}: {median:.2f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
