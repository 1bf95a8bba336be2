"""Each command that reads, at its usual input and at ten times that, under caps on memory and time."""

import json
import os
import shutil
from pathlib import Path

import pytest
from attaching import answer, namespace, target, within
from harness import run, write
from reading import PYTHON, record
from rig import PROGRAMS, TRACER
from scaling import CAPPED
from stores import ClickHouse, in_turn, scripted

# A minute of a small service: 1,000 requests, 500,000 calls, 200 functions, samples and memory.
SERVICE = f"""
import sys; sys.path.append({str(PROGRAMS)!r})
from own_servers import query, serve
scale, kept = int(sys.argv[1]), []
def leaf(): pass
leaves = [type(leaf)(leaf.__code__.replace(co_qualname=f"leaf{{n}}"), globals()) for n in range(200 * scale)]
def application(environ, start_response):
    for turn in range(499): leaves[(number + turn) % len(leaves)]()
    kept.append(bytes(5000))
    query("one")
    return []
for number in range(1000 * scale): serve(application, f"/orders/{{number}}")
"""
VIEWS = (
    "--tree",
    "--slowest",
    "--requests",
    "--memory",
    "--by=line",
    "--by=module",
    "--steps=application",
    "--imports",
)
FORMATS = "pftrace", "json.gz", "svg", "html", "pprof", "pstats", "csv", "folded", "otlp"
COMMANDS = [
    "report t.pftrace",
    *(f"report {view} t.pftrace" for view in VIEWS),
    "report --diff t.pftrace t.pftrace",
    *(f"convert t.pftrace -o x.{format}" for format in FORMATS),
    "convert t.pftrace -f duration>1us,func!=leaf1 -o x.pftrace",
]


def service(scale):
    flags = (
        "--events=+requests,+memory",
        "--ring-size=256MiB",
        "-f",
        "func==application or func==leaf*",
    )
    return record("t.pftrace", *flags, "--", PYTHON, "-c", SERVICE, scale)


def at_both_sizes(name, prepare):
    """`prepare` gives the command for a scale. Yields each scale, and its output."""
    figures = []
    for scale in 1, 10:
        prefix, words = prepare(scale)
        timed = ["/usr/bin/time", "-o", Path("time").resolve(), "-f", "%U %S %M"]
        yield scale, run([*prefix, *timed, *CAPPED, TRACER, *words]).stdout
        user, system, peak = map(float, Path("time").read_text().split())
        figures += [(user + system, peak / 1000)]
    (seconds, memory), (more_seconds, more_memory) = figures
    print(f"| {name} | {seconds:.2f} | {more_seconds:.2f} | {memory:.0f} | {more_memory:.0f} |")
    assert more_memory < 10 * memory


@pytest.mark.parametrize("command", COMMANDS)
def test_a_longer_trace(command):
    for scale, output in at_both_sizes(
        command, lambda scale: (service(scale) and [], command.split())
    ):
        assert output or Path(command.split()[-1]).stat().st_size
        assert command != COMMANDS[0] or output.startswith(f"{500_000 * scale:,} calls")


def test_more_files():
    small = record("t.pftrace", "-f", "func==f", "--", PYTHON, "-c", "def f(): pass\nf()")

    def prepare(scale):
        os.makedirs("traces", exist_ok=True)
        for number in range(500 * scale):
            shutil.copy(small, f"traces/{number}.pftrace")
        return [], ["report", "--json", "traces"]

    for scale, output in at_both_sizes("report, of 500 files", prepare):
        assert json.loads(output)["calls"] == 500 * scale


def test_exporting_to_clickhouse(stack):
    store = ClickHouse(stack).start()

    def prepare(scale):
        return [], ["export", "--clickhouse", f"{store.url}/?database=d{scale}", service(scale)]

    for scale, _ in at_both_sizes("export --clickhouse", prepare):
        assert int(store.run(f"SELECT count() FROM d{scale}.requests")) == 1000 * scale


def test_exporting_spans(stack):
    receiver = stack.enter_context(scripted(in_turn((200, b""))))
    for scale, _ in at_both_sizes(
        "export --otlp", lambda scale: ([], ["export", "--otlp", receiver.url, service(scale)])
    ):
        assert (
            sum(request.body.count(b"select ? as one") for request in receiver.received)
            == 1000 * scale
        )
        receiver.received.clear()


def test_dumping_threads_and_tasks(stack):
    script = """
        import asyncio, sys, threading, time
        def down(depth): return down(depth - 1) if depth else time.sleep(999)
        async def main():
            tasks = [asyncio.create_task(asyncio.sleep(999)) for _ in range(1000 * scale)]
            await asyncio.sleep(0)
            print(flush=True)
            await asyncio.wait(tasks)
        scale = int(sys.argv[1])
        for _ in range(100 * scale): threading.Thread(target=down, args=[30]).start()
        asyncio.run(main())
        """

    def prepare(scale):
        answer(process := stack.enter_context(target([PYTHON, write("x.py", script), scale])))
        return [], ["dump", "--json", "--pid", process.pid]

    for scale, output in at_both_sizes("dump, of 100 threads and 1,000 tasks", prepare):
        (process,) = json.loads(output)["processes"]
        assert len(process["threads"]) == 100 * scale + 1
        assert (
            sum(task["frames"][0]["name"] == "sleep" for task in process["tasks"]) == 1000 * scale
        )


def test_listing_processes(stack):
    script = """
        import os, sys
        for _ in range(100 * int(sys.argv[1]) - 1):
            if not os.fork(): input()
        print(flush=True); input()
        """

    def prepare(scale):
        inside = within(stack.enter_context(namespace()))
        answer(stack.enter_context(target([*inside, PYTHON, "-S", write("x.py", script), scale])))
        return inside, ["list", "--json"]

    for scale, output in at_both_sizes("list, of 100 Pythons", prepare):
        assert len(json.loads(output)["processes"]) == 100 * scale
