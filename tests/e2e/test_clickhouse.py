"""ClickHouse gives what the files do, whatever happens on the way."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from attaching import ask, target
from fleets import check_same_reports, comparable, fleet, older_fleet
from harness import TIMEOUT, run, wait_until, write
from hosts import Host
from reading import calls_in, convert, report, shop, tool
from requesting import UVICORN, Requests, fetch, main_part, serving, trace_id, with_frameworks
from rig import PYTHONS, ROOT, TRACER
from stores import ClickHouse, free_port, in_turn, post, scripted
from test_otlp import requests_in

engines = pytest.mark.parametrize("engine", ["debian", "current"])


def marks_of(spool):
    return {path.name for path in spool.glob(".sent/clickhouse-*/*.pftrace")}


def follow(stack, spool, store):
    (spool / ".sent").mkdir(exist_ok=True)
    stack.enter_context(target([TRACER, "export", "--follow", spool, "--clickhouse", store.url]))
    wait_until(lambda: len(marks_of(spool)) == len([*spool.glob("*.pftrace")]))


def follow_through_kills(stack, store, spool):
    """The sender is killed after each of its first INSERTs in turn, before it hears the reply."""
    inserts = []

    def forward(request):
        reply = post(store.url + request.path, request.body)
        inserts.extend(re.findall(r"INSERT%20INTO%20(\S+?)%20", request.path))
        if len(inserts) != last:
            return reply
        sender.kill()
        return None

    proxy = stack.enter_context(scripted(forward))
    traces = {path.name for path in spool.glob("*.pftrace")}
    for last in [*range(1, 10), None]:  # noqa: B007
        inserts.clear()
        sender = stack.enter_context(
            target([TRACER, "export", "--follow", spool, "--clickhouse", proxy.url])
        )
        wait_until(lambda sender=sender: sender.poll() is not None or marks_of(spool) == traces)
    waits = {"wait_for_async_insert=1" in r.path for r in proxy.received if "INSERT" in r.path}
    assert waits == {store.engine == "current"}
    sender.send_signal(signal.SIGTERM)
    assert sender.wait(TIMEOUT) == 0


@engines
def test_three_hosts_give_the_same_rows_as_their_files(stack, engine):
    folder, store = fleet(), ClickHouse(stack, engine).start()
    follow_through_kills(stack, store, folder / "web-1")
    (orphans,) = store.rows(
        "SELECT count() AS n FROM bpftrace_py.functions WHERE attempt NOT IN (SELECT attempt FROM bpftrace_py.chunks)"
    )
    assert int(orphans["n"])
    # As if two senders had raced.
    for table in "functions", "stacks", "routes", "requests", "operations", "chunks":
        names = [column["name"] for column in store.rows(f"DESCRIBE bpftrace_py.{table}")]
        columns = ", ".join("attempt + 1" if name == "attempt" else f"`{name}`" for name in names)
        store.run(f"INSERT INTO bpftrace_py.{table} SELECT {columns} FROM bpftrace_py.{table}")
    assert "new rows" in tool("export", "--clickhouse", store.url, folder).message()
    assert "as 0 new rows" in tool("export", "--clickhouse", store.url, folder).message()
    check_same_reports(store.url, folder)

    inputs = "--clickhouse", store.url
    routes = {
        row["name"]: (row["count"], row["errors"])
        for row in report(*inputs, "--by=route", "--label=rule=slow")["routes"]
    }
    assert (routes["GET /orders/{id}"], routes["GET /hangs"]) == ((90, 6), (3, 0))
    rows = report(*inputs, "--label=rule=calls")["rows"]
    assert sum("DROP TABLE" in row["name"] for row in rows) == 1
    (slowest,) = report(*inputs, "--requests", "-n1", "--label=rule=slow")["requests"]
    assert list(folder.glob(f"*/{slowest['trace']}")) and slowest["name"] == "GET /hangs"
    assert [
        r["span_id"]
        for r in report(*inputs, "--requests", "--request", slowest["span_id"])["requests"]
    ] == [slowest["span_id"]]

    for picks in [], ["--label=rule=calls"]:
        words = "--diff", "version=1", "version=2", *picks
        assert report(*inputs, *words)["rows"][0]["name"] == "price (release)"
        assert comparable(*inputs, *words) == comparable(*words, folder)
    assert comparable(*inputs, "--diff", "2h..now", "1h..now") == comparable(
        "--diff", folder, folder
    )

    for name in "x.folded", "x.csv":
        tool("report", *inputs, "-o", name)
        tool("merge", folder, "-o", f"own-{name}")
        assert sorted(Path(name).read_text().splitlines()) == sorted(
            Path(f"own-{name}").read_text().splitlines()
        )
    tool("report", *inputs, "-o", "x.html")
    assert "price (release)" in Path("x.html").read_text()

    queries = re.findall(r"(?s)```sql\n(.*?);\n```", (ROOT / "docs/clickhouse.md").read_text())
    assert len(queries) == 4 and all(map(store.rows, queries))
    assert "has no trace" in tool("report", *inputs, "--label=x=') OR 1 --", status=1).message()


@engines
def test_a_process_counts_once_though_several_rules_record_it(stack, engine):
    folder, store = fleet(), ClickHouse(stack, engine).start()
    tool("export", "--clickhouse", store.url, folder)

    def left_out(*words):
        return set(re.findall(r"the ([a-z ]+) of the rule (\w+)", tool(*words).stderr))

    functions = {("calls and samples", "calls"), ("calls and samples", "slow")}
    for inputs in [folder], ["--clickhouse", store.url]:
        assert comparable(*inputs, "--tree") == comparable(*inputs, "--tree", "--label=rule=always")
        assert left_out("report", *inputs) == functions
        assert left_out("report", *inputs, "--label=rule=slow") == set()
        routes = {row["name"]: row["count"] for row in report(*inputs, "--by=route")["routes"]}
        assert routes["GET /orders/{id}"] == 90
        assert left_out("report", *inputs, "--requests") == {("requests", "slow")}
        writer = "merge" if inputs == [folder] else "report"
        assert left_out(writer, *inputs, "-o", "x.html") == {*functions, ("requests", "slow")}
        assert "GET /orders/{id}" in Path("x.html").read_text()
    assert calls_in(report(folder, "--slowest")["rows"])["price"] == 93
    assert left_out("merge", folder, "-o", "x.pftrace") == set()


@engines
def test_rules_add_up_where_they_have_other_processes_or_other_times(stack, engine):
    host, store = Host(stack), ClickHouse(stack, engine).start()
    rule = "[rule {}]\ncommand = *{}*\nprobes = bridge\nfilter = func==work\n".format
    host.configure(rule("old", "3.13") + rule("other", "3.11"))
    programs = [host.python(PYTHONS[name].path) for name in ("conda-3.13", "conda-3.11")]
    host.start()
    for name in "old", "new":
        host.configure(rule(name, "3.13") + rule("other", "3.11"))
        host.ctl("reload")
        for each in name, "other":
            host.wait_for_processes(each, 1)
        assert [ask(program, "call 1") for program in programs] == ["done", "done"]
    host.stop()
    tool("export", "--clickhouse", store.url, host.spool)
    for inputs in [host.spool], ["--clickhouse", store.url]:
        assert calls_in(report(*inputs)["rows"]) == {"work": 4}


def test_the_always_on_rules_on_a_real_server_with_memory_too(stack):
    host, store, python = Host(stack), ClickHouse(stack).start(), PYTHONS["conda-3.11"]
    examples = (ROOT / "tools/packaging/examples/rules.ini").read_text()
    rules = re.search(r"(?s)\[rule always.*?origin==user\n", examples)[0]
    host.configure(
        re.sub(r"(unit = .*\n)+slow.*", "all = yes\nslow = 290ms\nevents = +memory", rules)
    )
    words = [*host.inside[1:], python.path, UVICORN, "sites:in_fastapi"]
    _, port = stack.enter_context(
        serving(host.inside[0], " ".join(map(str, words)), with_frameworks(python))
    )
    fetch(port, "/orders/1")
    host.start()
    for rule in "always", "requests":
        host.wait_for_processes(rule, 1)
    assert [fetch(port, f"/orders/{n}", n) for n in range(8, 40)] == [200] * 32
    fetch(port, "/")
    host.stop()
    tool("export", "--clickhouse", store.url, host.spool)
    for view in "--tree", "--requests":
        assert comparable("--clickhouse", store.url, view) == comparable(host.spool, view)
    samples = [
        report(host.spool, f"--label=rule={rule}")["samples"] for rule in ("always", "requests")
    ]
    assert report(host.spool)["samples"] == samples[0] and samples[1]
    found = Requests(host.spool)
    assert found.counts["GET /orders/{order}"] == 32
    spans = requests_in(Path(convert(host.spool, "x.otlp")).read_bytes())
    assert sorted(one[0].span_id.hex() for _, one in spans) == sorted(
        r["span_id"] for r in found.kept
    )
    assert main_part(found.only(trace_id=trace_id(13))) == "sleep"


@engines
def test_rollups_stand_for_rows_until_more_arrive(stack, engine):
    folder, store = older_fleet(), ClickHouse(stack, engine).start()
    tool("export", "--clickhouse", store.url, folder / "canary")

    def covered():
        latest = "SELECT max(covers) AS n FROM bpftrace_py.chunks_5m GROUP BY started"
        (row,) = store.rows(f"SELECT sum(n) AS covered FROM ({latest})")
        return int(row["covered"])

    def count():
        return int(store.run("SELECT count() FROM bpftrace_py.chunks"))

    assert covered() == count()
    follow(stack, folder / "web-1", store)
    wait_until(lambda: covered() == count())
    before = covered()
    # While a host that sorts first is sending, the rollups are its job.
    recent = "bpftrace_py.chunks (started, host, attempt, chunk) SELECT now(), 'a', 1, 1"
    store.run(f"INSERT INTO {recent}")
    follow(stack, folder / "web-2", store)
    check_same_reports(store.url, folder)
    assert covered() == before

    tool("export", "--clickhouse", store.url, folder)
    check_same_reports(store.url, folder)
    for table in "functions", "stacks":
        store.run(f"TRUNCATE TABLE bpftrace_py.{table}")
    assert comparable("--clickhouse", store.url, "--tree") == comparable(folder, "--tree")


def timed_trace(name, start, calls):
    """Of another tool's slices, each given by its start and duration in seconds."""
    events = [
        {"ph": "X", "name": "job", "pid": 1, "ts": at * 1e6, "dur": length * 1e6}
        for at, length in calls
    ]
    write("x.json", json.dumps({"baseTimeNanoseconds": start * 10**9, "traceEvents": events}))
    return convert("x.json", name)


@engines
def test_minutes_times_and_retention(stack, engine):
    store, start = ClickHouse(stack, engine).start(), int(time.time()) // 60 * 60 - 3600
    url = f"{store.url}/?database=other"
    timed_trace("new.pftrace", start, [(1, 1), (30, 40), (80, 1), (200, 1)])
    timed_trace("old.pftrace", start - 10 * 86400, [(1, 5)])
    tool("export", "--clickhouse", url, "new.pftrace", "old.pftrace")
    minutes = store.rows(
        f"SELECT toUInt32(minute) - {start} AS at, calls FROM other.functions WHERE at >= 0 ORDER BY at"
    )
    assert [(int(row["at"]), int(row["calls"])) for row in minutes] == [(0, 1), (60, 2), (180, 1)]

    def calls(*flags):
        found = [
            report(*inputs, *flags)["rows"]
            for inputs in (["--clickhouse", url], ["new.pftrace", "old.pftrace"])
        ]
        assert found[0] == found[1]
        return found[0][0]["calls"]

    date = time.strftime("%Y-%m-%d %H:%M+09:00", time.gmtime(start + 9 * 3600))
    assert (calls(), calls("--since=2h"), calls("--until=2h"), calls("--since", date)) == (
        5,
        4,
        1,
        4,
    )
    tool("export", "--clickhouse", url, "--retention=7d", "new.pftrace")
    wait_until(lambda: report("--clickhouse", url)["rows"][0]["calls"] == 4)

    store.run("INSERT INTO other.schema_version VALUES (2, 7, 0)")
    for words in ["report"], ["export", "new.pftrace"]:
        assert "newer bpftrace-py" in tool(*words, "--clickhouse", url, status=1).message()
    assert (
        "nothing has been exported" in tool("report", "--clickhouse", store.url, status=1).message()
    )


def test_credentials_and_damaged_traces(stack):
    store = ClickHouse(stack).start()
    write("empty.pftrace")
    Path("cut.pftrace").write_bytes(Path(shop()).read_bytes()[:-20])
    said = tool(
        "export", "--clickhouse", store.url, "empty.pftrace", "cut.pftrace", status=1
    ).stderr
    assert "empty.pftrace is empty" in said and "cut short" in said and "exported 1 trace" in said

    def as_reader(status=0, **variables):
        env = {**os.environ, "CLICKHOUSE_USER": "reader", **variables}
        return tool("report", "--json", "--clickhouse", store.url, env=env, status=status)

    file = write("password", "\ufeffhunter2\r\n")
    assert json.loads(as_reader(CLICKHOUSE_PASSWORD_FILE=str(file)).stdout)["incomplete"]
    assert "answered 401" in as_reader(1, CLICKHOUSE_PASSWORD="wrong").message()
    for url in (
        "http://me:hunter2@127.0.0.1:1",
        "http://127.0.0.1:1/?password=hunter2",
        "http://127.0.0.1:1/?database=a&password=hunter2",
    ):
        said = tool("export", "--clickhouse", url, shop(), status=2).message()
        assert "CLICKHOUSE_PASSWORD" in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("reply", "attempts", "message"),
    [
        ((200, b"<html>Welcome</html>"), 5, "not as ClickHouse does"),
        ((200, b""), 5, "not as ClickHouse does"),
        (
            (500, b"Code: 252. Too many parts for hunter2\nand a stack"),
            5,
            "Too many parts for *******. See",
        ),
        ((403, b"no"), 1, "the user's rights"),
        ((302, b"", ("Location", "/elsewhere")), 1, "answered 302"),
    ],
    ids=["page", "empty", "busy", "forbidden", "redirect"],
)
def test_a_store_that_does_not_work(reply, attempts, message):
    with scripted(in_turn(reply)) as store:
        env = {**os.environ, "CLICKHOUSE_URL": store.url, "CLICKHOUSE_PASSWORD": "hunter2"}
        said = tool("export", shop(), env=env, status=1).message()
    assert message in said and "0 of 1 trace went" in said
    assert len(store.received) == attempts


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--by=thread", "report on the files"),
        ("--memory", "report on the files"),
        ("--imports", "report on the files"),
        ("--filter=func==f", "report on the files"),
        ("x.pftrace", "takes the place of files"),
        ("--diff a=1", "two labels or times"),
        ("-o x.pftrace", "can write only"),
        ("--since=2026-02-30", "a time ago"),
        ("--since=1700000000", "a time ago"),
        ("--since=1h --until=2h", "isn't after --since"),
        ("--label=version", "KEY=VALUE"),
    ],
)
def test_usage_errors(words, message):
    assert (
        message
        in tool(
            "report", f"--clickhouse=http://127.0.0.1:{free_port()}", *words.split(), status=2
        ).message()
    )


def test_the_index_spares_opening_a_trace():
    folder = fleet()
    wanted = comparable(folder, "--host=canary", "--label=rule=calls")
    for trace in {*folder.glob("*/*.pftrace")} - {*folder.glob("canary/*_calls_*.pftrace")}:
        trace.write_text("damaged")
    assert (
        comparable(folder, "--host=canary", "--label=rule=calls")
        == wanted
        == comparable(*folder.glob("canary/*_calls_*.pftrace"))
    )
    assert "none of the" in tool("report", folder, "--until=1h", status=1).message()


def test_files_that_were_cut_during_a_request_merge_in_the_order_they_were_written():
    for spool in fleet().iterdir():
        indexes = [json.loads(path.read_text()) for path in spool.glob("*_slow_*.index.json")]
        merged = report(spool, "--label=rule=slow")
        for kind in "calls", "samples":
            assert merged[kind] == sum(index[kind] for index in indexes)


def test_the_manual_s_commands(stack):
    fleet().rename("traces")
    receiver = stack.enter_context(scripted(in_turn((200, b""))))
    env = {"STORE": ClickHouse(stack).start().url, "RECEIVER": receiver.url, "PATH": TRACER.parent}
    lines = re.findall(r"(?m)^bpftrace-py .*", (ROOT / "docs/fleet.md").read_text())
    *_, diff, requests, _, own_requests, own_diff = (
        run(["/bin/sh", "-c", line], env=env).stdout for line in lines[5:] + lines[:5]
    )
    assert diff.splitlines()[1:] == own_diff.splitlines()[1:] and "price (release)" in diff
    assert requests.splitlines()[0] == own_requests.splitlines()[0] and "GET /hangs" in requests
    assert receiver.received and "price" in Path("flames.svg").read_text()


def test_a_regression_on_one_host_of_many_tops_the_diff():
    folder = fleet()
    for number in range(40):
        shutil.copytree(folder / "web-1", folder / f"copy-{number}")
    rows = report(folder, "--label=rule=always", "--diff", "version=1", "version=2")["rows"]
    assert rows[0]["name"] == "price (release)"
