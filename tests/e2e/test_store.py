"""A shop of three services under load, with one planted cause for each slow request."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import backends
from attaching import attach, target
from harness import run, wait_until
from perfetto import query
from reading import report, tool
from requesting import (
    STORE,
    Requests,
    assert_no_secret,
    fetch,
    main_part,
    main_wait,
    marked,
    place,
    serving,
    texts,
    trace_id,
    with_frameworks,
)
from rig import sources

FRONT, BACK, WORKER = (STORE / f"{name}.py" for name in ("front", "back", "worker"))
# Reading a row takes 10 ms.
SCHEMA = """create view shop_item as
    select id, 'tea' as name from generate_series(0, 2) as id, pg_sleep(0.01)"""
GUNICORN = "-m gunicorn --bind=fd://{fd} --threads=6 --log-level=warning front:application"
UVICORN = "-m uvicorn --fd={fd} --log-level=warning back:app"
CELERY = "-m celery -q -A worker worker -c1 --without-gossip --without-mingle --without-heartbeat"
SECRETS = {"Cookie": "s=hunter2-cookie", "Authorization": "hunter2-header"}
ORDERS, BROKEN = 60, 5


def start_store(python, stack):
    database = stack.enter_context(backends.postgresql(SCHEMA))
    cache = stack.enter_context(backends.redis())
    env = with_frameworks(python, POSTGRESQL=database, REDIS=cache, C_FORCE_ROOT="1")
    worker = stack.enter_context(target([python.path, *CELERY.split()], env=env))
    back, back_port = stack.enter_context(serving(python.path, UVICORN, env))
    env["BACK"] = f"127.0.0.1:{back_port}"
    front, port = stack.enter_context(serving(python.path, GUNICORN, env))
    return [front.pid, back.pid, worker.pid], port, back_port, database, cache


@contextlib.contextmanager
def load(port):
    statuses, ended = [], threading.Event()

    def send():
        while not ended.wait(0.01):
            statuses.append(fetch(port, "/background"))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(send) for _ in range(2)]
        try:
            wait_until(lambda: statuses)
            yield statuses
        finally:
            ended.set()
    assert [client.result() for client in clients] and set(statuses) == {200}


def check_out(port, cache, number=None):
    assert fetch(port, "/checkout", number, "POST", "card=hunter2-body") == 201
    run([backends.PROGRAMS / "redis-cli", "-u", f"redis://{cache}", "blpop", "done", "0"])


def send_counted(port, back_port, cache):
    def order(number):
        return fetch(port, f"/orders/{number}?token=hunter2-query", number, headers=SECRETS)

    check_out(port, cache, 2001)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(order, range(1, ORDERS + 1))) == [200] * ORDERS
        assert list(pool.map(order, range(1001, 1006))) == [200] * 5
        assert [order(1006), order(1007)] == [200] * 2
        assert list(pool.map(fetch, [back_port] * 2, ["/report", "/stock"])) == [200] * 2
    assert [fetch(port, "/broken") for _ in range(BROKEN)] == [503] * BROKEN
    assert [fetch(port, f"/scan/{name}") for name in "abc"] == [404] * 3
    # A reply arrives a moment before its request has ended.
    assert fetch(port, "/background") == 200


def check_front(found, database, back_port):
    def order(number):
        return found.only(trace_id=trace_id(number), route="GET /orders/<int:number>")

    looped = order(1001)
    (repeated,) = looped["repeated"]
    assert (main_part(looped), repeated["count"]) == ("sql", 80)
    assert (place(repeated), repeated["peer"]) == (marked(FRONT, "loop"), database)
    assert repeated["text"].endswith('WHERE "shop_item"."id" = %s LIMIT ?')
    assert looped["usual"]["sql_count"] < 3 and looped["usual"]["cache_count"] == 1

    slowest = max(order(1002)["operations"], key=lambda operation: operation["total_ns"])
    assert (main_part(order(1002)), slowest["text"]) == ("sql", "select pg_sleep(%s), ?")
    assert place(slowest) == marked(FRONT, "query")

    call = order(1003)["operations"][-1]
    assert texts(order(1003))[-2:] == ["SET", "GET /prices/1003"]
    assert (main_part(order(1003)), place(call)) == ("http", marked(FRONT, "downstream"))
    assert call["peer"] == f"127.0.0.1:{back_port}"
    caused = found.only(parent_id=order(1003)["span_id"])
    assert (caused["name"], call["caused"]) == ("GET /prices/{number}", caused["span_id"])
    assert (main_part(caused), texts(caused)[0]) == ("sql", "select pg_sleep($1)")
    assert place(caused["operations"][0]) == marked(BACK, "query")

    for number, part, line in (1005, "lock", "lock"), (1006, "gc", "collection"):
        assert main_part(order(number)) == part
        assert place(main_wait(order(number))["lines"][0]) == marked(FRONT, line)
    assert main_part(order(1007)) == "cpu"
    assert place(order(1007)["hot_lines"][0]) == marked(FRONT, "hot")


def check_loop_and_task(found):
    blocked = main_wait(found.only(name="GET /stock"))
    assert (blocked["kind"], blocked["by"]) == ("loop", "GET /report")
    assert place(blocked["lines"][0]) == marked(BACK, "blocks")
    assert blocked["lines"][0]["function"] == "report"

    checkout = found.only(name="POST /checkout")
    (sent,) = checkout["operations"]
    assert (sent["kind"], sent["text"], checkout["status"]) == ("task", "worker.receipt", 201)
    assert place(sent) == marked(FRONT, "task")
    task = found.only(parent_id=checkout["span_id"])
    assert task["name"] == "task worker.receipt"
    assert place(main_wait(task)["lines"][0]) == marked(WORKER, "sleep")


@sources("conda-3.11-bridge", "conda-3.13-bridge")
def test_each_planted_cause_is_named(source, stack):
    pids, port, back_port, database, cache = start_store(source.python, stack)
    check_out(port, cache)
    flags = [word for pid in pids for word in ("--pid", pid)]
    with load(port) as background, attach(*flags, "--slow=500ms") as capture:
        before = len(background)
        send_counted(port, back_port, cache)
        during = len(background) - before
        result = capture.stop()

    found = Requests(result.trace)
    printed = tool("report", "--requests", "--limit=0", result.trace).stdout
    print(result.stderr, printed)  # shown if the test fails
    assert 2 * (during - 2) <= found.counts.pop("GET /background") <= 2 * (len(background) + 1)
    assert found.counts == {
        "GET /orders/<int:number>": ORDERS + 7,
        "GET /prices/{number}": ORDERS + 1,
        "GET /broken": BROKEN,
        "GET (no route)": 3,
        "GET /report": 1,
        "GET /stock": 1,
        "POST /checkout": 1,
        "task worker.receipt": 1,
    }
    assert found.errors == {"GET /broken": BROKEN}
    check_front(found, database, back_port)
    check_loop_and_task(found)
    for name in "loop", "query", "downstream", "lock", "collection", "hot":
        assert "{}:{} in ".format(*marked(FRONT, name)) in printed
    assert "by GET /report at {}:{} in report".format(*marked(BACK, "blocks")) in printed

    roles = {row.get("role") for row in report("--by=process", result.trace)["rows"]}
    assert roles == {None, "gunicorn worker", "Celery worker"}

    arrows = """select a.name as call, b.name as request from flow
        join slice a on a.id = slice_out join slice b on b.id = slice_in
        where a.category = 'operation' and b.category = 'request'"""
    assert {("http GET", "GET /prices/{number}"), ("task worker.receipt",) * 2} <= {
        (row["call"], row["request"]) for row in query(result.trace, arrows)[0]
    }
    assert_no_secret(result.trace, result.stderr, result.summary)
