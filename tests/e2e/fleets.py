"""The spools of three hosts, from real daemons: two on one version of a service, one on the next."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from pathlib import Path

from attaching import answer, ask, target
from harness import tree, wait_until
from hosts import Host
from reading import PYTHON, report, tool
from rig import PROGRAMS

VERSIONS = {"web-1": 1, "web-2": 1, "canary": 2}
RULES = """
    [rule always]
    all = yes
    probes = sample
    [rule calls]
    all = yes
    probes = bridge
    filter = module==release
    events = +requests,-samples
    last = 1h
    [rule slow]
    all = yes
    slow = 100ms
    filter = module==release
    """


def run_host(stack, name, version):
    host = Host(stack, name)
    host.configure(tree(RULES), settings="label = region=eu")
    env = {
        "PYTHONPATH": str(PROGRAMS),
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": f"a=b,service.version={version}",
    }
    service = stack.enter_context(
        target(
            [*host.inside, PYTHON, "-B", PROGRAMS / "release.py", version],
            env={**os.environ, **env},
        )
    )
    answer(service)
    host.start()
    for rule in "always", "calls", "slow":
        host.wait_for_processes(rule, 1)
    ask(service, "work(20); hostile()")
    # Calls and a request are open from one file to the next, and the flight recorder's overlap.
    assert ask(service, "serve(hangs, '/hangs')") == "hanging"
    wait_until(
        lambda: (
            host.ctl("dump", "slow")
            and "/hangs" in tool("report", "--requests", "-n0", host.spool).stdout
        )
    )
    host.ctl("dump")
    ask(service)
    ask(service, "work(10)")
    host.stop()
    return host


@functools.cache
def _record():
    kept = tempfile.TemporaryDirectory()
    for name, version in VERSIONS.items():
        with contextlib.ExitStack() as stack:
            shutil.copytree(run_host(stack, name, version).spool, Path(kept.name, name))
    return kept


def fleet():
    """A folder with a spool for each host."""
    return shutil.copytree(_record().name, Path("fleet").resolve())


def varint(number):
    return bytes(number >> 7 * i & 127 | 128 * (i < 8) for i in range(9))


def older_fleet():
    """As if it had run half an hour ago, without index files."""
    folder, now = fleet(), time.time_ns()
    for trace in folder.glob("*/*.pftrace"):
        Path(f"{trace}.index.json").unlink()
        data = trace.read_bytes()
        numbers = (sum((data[at + i] & 127) << 7 * i for i in range(9)) for at in range(200))
        start = next(n for n in numbers if 0 < now - n < 1500e9 and varint(n) in data)
        trace.write_bytes(data.replace(varint(start), varint(start - 1800 * 10**9), 1))
    return folder


def in_order(rows):
    """Ties may come in any order."""
    for row in rows:
        if "children" in row:
            row["children"] = in_order(row["children"])
    return sorted(rows, key=repr)


def comparable(*words):
    """A report, without what depends on the merged timeline or only files can give."""
    found = report(*words)
    for totals in found, found.get("a", {}), found.get("b", {}):
        totals.pop("duration_ns", None)
        totals.pop("slowest", None)
    for request in found.get("requests", []):
        for item in request, *request["operations"]:
            for key in "start_ns", "pid", "trace":
                item.pop(key, None)
    return {
        key: in_order(value) if isinstance(value, list) else value for key, value in found.items()
    }


def check_same_reports(url, folder):
    for view in ["--tree"], ["--requests"]:
        for picks in (
            [],
            ["--label=version=1", "--label=rule=calls"],
            ["--host=web-[12]", "--label=rule=slow"],
            ["--host=c*", "--host=w?b-1", "--since=2h"],
        ):
            assert comparable("--clickhouse", url, *view, *picks) == comparable(
                folder, *view, *picks
            ), (view, picks)
