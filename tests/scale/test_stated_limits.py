"""Goes past the limits of requests, memory, tasks and reports, under caps on memory and time."""

import json
import os
import re
from pathlib import Path

from attaching import answer, target
from harness import command_line, run, tree, write
from reading import PYTHON
from rig import PROGRAMS
from scaling import CAPPED, capped, capped_report
from stores import ClickHouse

PRELUDE = "from own_servers import *\n"


def record(script, *flags):
    path = write("x.py", PRELUDE + tree(script))
    words = command_line([PYTHON, path], "--ring-size=256MiB", *flags)
    return run([*CAPPED, *words], env={**os.environ, "PYTHONPATH": str(PROGRAMS)})


def test_open_requests():
    script = """
        async def application(scope, receive, send):
            await together.wait()
        async def main():
            await asyncio.gather(*(serve_async(application, "/a") for _ in range(17_000)))
        together = asyncio.Barrier(17_000)
        asyncio.run(main())
        """
    result = record(script, "--slow=1h", "-f", "func==nothing")
    assert result.summary["requests"] == 16_384
    assert result.summary["warnings"]["lost_requests"].startswith("616 requests aren't counted")


def test_listed_operations():
    script = """
        def application(environ, start_response):
            for _ in range(1500): query("one")
            return []
        serve(application, "/a")
        """
    result = record(script, "--slow=1ms", "-f", "func==application")
    (request,) = capped_report("--requests", result.trace)["requests"]
    assert len(request["operations"]) == 1000
    assert "queries (1,500)" in capped("report", "--requests", result.trace).stdout


def test_calls_that_wait_for_a_request_s_end():
    script = """
        def application(environ, start_response):
            for _ in range(2_000_000): quick()
            return []
        serve(application, "/a")
        """
    result = record(script, "--slow=1h", "-f", "func==quick")
    assert result.summary["calls"] == 2_000_000
    assert list(result.summary["warnings"]) == ["crowded_requests"]


def test_sampled_mappings():
    script = """
        import mmap
        kept = []
        for _ in range(6000):
            kept.append(mmap.mmap(-1, 1 << 16))
            time.sleep(0.002)
        """
    result = record(script, "--events=memory", "--memory-rate=1KiB")
    left_out = re.match(r"[\d,]+", result.summary["warnings"]["unfollowed_blocks"])[0]
    assert 1000 < int(left_out.replace(",", "")) < 6000 - 4096 // 3


def test_tasks_at_once():
    script = """
        async def waits(): await together.wait()
        async def main(): await asyncio.gather(*(waits() for _ in range(70_000)))
        together = asyncio.Barrier(70_000)
        asyncio.run(main())
        """
    result = record(script, "--events=+async", "-f", "func==waits")
    assert list(result.summary["warnings"]) == ["too_many_tasks"]
    assert [row["calls"] for row in capped_report(result.trace)["rows"] if "file" in row] == [
        70_000
    ]


def test_different_stacks():
    script = """
        def left(depth): return depth and (left(depth - 1), right(depth - 1))
        def right(depth): return depth and (left(depth - 1), right(depth - 1))
        left(20)
        """
    result = record(script, "--events=python", "-f", "func==left or func==right")
    shown = capped("report", "--tree", result.trace)
    assert "there are over 1,000,000 different stacks" in shown.stdout + shown.stderr
    assert capped_report("--tree", result.trace)["calls"] == 2**21 - 1
    capped("convert", result.trace, "-o", "x.svg")
    assert 20_000 <= Path("x.svg").read_text().count('class="frame"') < 21_000  # with ties


def test_variables_of_a_frame(stack):
    names = "=".join(f"v{number}" for number in range(300))
    script = f"def f(): {names} = 1; print(flush=True); input()\nf()"
    process = stack.enter_context(target([PYTHON, "-c", script]))
    answer(process)
    dumped = capped("dump", "--values", "--json", "--pid", process.pid).stdout
    assert len(json.loads(dumped)["processes"][0]["threads"][0]["frames"][0]["locals"]) == 256


def test_requests_from_a_store(stack):
    script = """
        def application(environ, start_response): return []
        for _ in range(10_500): serve(application, "/a")
        """
    store = ClickHouse(stack).start()
    capped(
        "export",
        "--clickhouse",
        store.url,
        record(script, "--events=+requests", "-f", "func==application").trace,
    )
    shown = capped("report", "--clickhouse", store.url, "--requests", "--json", "-n0")
    found = json.loads(shown.stdout)
    assert (len(found["requests"]), found["routes"][0]["count"]) == (10_000, 10_500)
    assert "only the slowest 10,000 requests" in shown.message()
