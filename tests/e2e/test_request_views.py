"""Requests in `top`, in the daemon's index and metrics, and on the page."""

import re

from attaching import answer, ask, attach, runs_lines, target
from harness import trace_command, wait_until, write
from hosts import Host, index_of
from playwright.sync_api import expect
from reading import HOSTILE, PYTHON, tool
from requesting import Requests, fetch, serving, trace_id, with_frameworks, written_so_far
from rig import PROGRAMS, PYTHONS, ROOT, TRACER
from terminal import terminal
from test_browser import open_as, page  # noqa: F401

ENV = {"PYTHONPATH": str(PROGRAMS), "PYTHONDONTWRITEBYTECODE": "1"}
RUNS_LINES = runs_lines("own_servers")


def test_top_by_route():
    with target([PYTHON, write("server.py", RUNS_LINES)], env=ENV) as server, terminal() as shell:

        def rows():
            return re.findall(r"(?m)^ +(\d+) +(\d+) .* (GET .*?) *$", shell.screen())

        answer(server)
        shell.type([str(TRACER), "top", "--by=route", "--pid", str(server.pid)])
        shell.expect("ROUTE")
        wait_until(lambda: ask(server, "serve(plain, '/first')") and rows())
        ask(server, "orders(); orders()")
        wait_until(
            lambda: {("80", "0", "GET /orders/{id}"), ("2", "2", "GET /raises")} <= {*rows()}
        )
        shell.press("q")
        wait_until(lambda: "q quit" not in shell.screen() and len(rows()) == 5)
        assert shell.status() == 0


def test_a_rule_indexes_slow_requests_and_counts_routes(stack):
    host = Host(stack)
    host.configure("[rule web]\nall = yes\nslow = 290ms\nrotate = 365d")
    host.start()
    server = host.python(
        PYTHON, "env", *map("=".join, ENV.items()), script=write("s.py", RUNS_LINES)
    )
    host.wait_for_processes("web", 1)
    header = f"00-{trace_id(7)}-{7:016x}-01"
    ask(server, f"serve(lambda e, r: time.sleep(2) or [], '/long', HTTP_TRACEPARENT='{header}')")
    ask(server, r"""serve(plain, '/a"b\\\nc'); orders()""")

    def metric(name, route, more=""):
        return host.metrics().get(f'{name}{{rule="web",route="GET {route}"{more}}}')

    wait_until(lambda: metric("requests_total", "/raises"))
    assert metric("request_errors_total", "/raises") == metric("requests_total", r"/a\"b\\?c") == 1
    assert metric("requests_total", "/orders/{id}") == 40
    assert metric("request_errors_total", "/orders/{id}") == 0
    buckets = [
        metric("request_duration_seconds_bucket", "/long", f',le="{bound}"') for bound in (1, 10)
    ]
    assert buckets == [0, 1] and metric("request_duration_seconds_sum", "/long") >= 2

    (trace,) = host.ctl("dump").stdout.split()
    found, index = Requests(trace), index_of(trace)
    assert found.counts["GET /orders/{id}"] == 40
    assert index["kept_requests"] == len(found.kept)
    assert [(r["route"], r["trace_id"], r["duration_ns"]) for r in index["requests"]] == [
        (r["route"], r["trace_id"], r["total_ns"]) for r in found.kept
    ]
    assert index["requests"][0]["trace_id"] == trace_id(7)


def test_the_page_has_a_waterfall_for_each_request(page):  # noqa: F811
    program = f"""
        from own_servers import *
        def application(e, r):
            query("first")
            slow()
            sqlite3.connect(":memory:").execute("select 1 as `{HOSTILE[0]}`")
            return []
        serve(application, {"/" + HOSTILE[0]!r})
        serve(plain, "/orders/13")
        """
    result = trace_command([PYTHON, write("x.py", program)], "--slow=200ms", env=ENV)
    open_as(page, result.trace, "t.html")
    expect(page.locator("#requests h3")).to_contain_text("2 requests, 0 errors, 2 kept")
    assert page.locator("#requests details[open]").count() == 1
    page.locator("#requests details:not([open]) summary").click()
    request = page.locator("#requests details", has_text=f"GET /{HOSTILE[0]} took")
    expect(request.locator("pre")).to_contain_text("own_servers.py:")
    bars = request.locator(".waterfall li")
    expect(bars).to_contain_text(["select ? as first", f"select ? as `{HOSTILE[0]}`"])
    whole = bars.first.locator("i").bounding_box()
    first, last = (bar.locator("b").bounding_box() for bar in bars.all())
    assert first["x"] < whole["x"] + whole["width"] / 2 < last["x"] and last["width"] >= 1
    sleep, split = (request.locator(part).bounding_box() for part in (".split .sleep", ".split"))
    assert sleep["width"] > split["width"] / 2


def test_the_example_of_the_manual_and_the_readme():
    def comparable(text):
        varying = r" *[\d.]+ [num]?s\b|\S+(?=/orders.py)|[0-9a-f]{16}|pid \d+|\d+(?= kept)"
        return re.sub(varying, "", text).splitlines()

    manual = (ROOT / "docs/requests.md").read_text()
    program, session = re.findall(r"(?s)```\w+\n(.*?)```", manual)
    assert session in (ROOT / "README.md").read_text()
    write("orders.py", program)
    arguments = "-m gunicorn --bind=fd://{fd} orders:app"
    with serving(PYTHON, arguments, with_frameworks(PYTHONS["conda-3.13"])) as (server, port):
        fetch(port, "/")
        with attach("--pid", server.pid, "--slow=200ms") as capture:
            assert [fetch(port, f"/orders/{order}") for order in range(40)] == [200] * 40
            wait_until(lambda: sum(route["count"] for route in written_so_far()["routes"]) == 40)
            result = capture.stop()
    output = comparable(result.stderr + tool("report", "--requests", result.trace).stdout)
    # A busy machine adds causes, and may change which is the longest.
    shown = [line for line in comparable(session) if not re.match(r"\$|\.\.\.|40 requests", line)]
    assert [line for line in shown if line not in output] == []


def test_a_stored_trace_of_requests_still_opens():
    found = Requests(ROOT / "tests/samples/format-2-requests.pftrace")
    assert (found.counts["GET /orders/{id}"], len(found.errors)) == (40, 2)
    request = found.only(name="GET /orders/13")
    assert [operation["text"] for operation in request["operations"]] == ["select ? as one"]
    assert request["waits"][0]["lines"][0]["function"] == "slow"
