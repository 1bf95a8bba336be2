"""Each row of the table of adapters works on the real library, with a real server behind it."""

import backends
import pytest
from attaching import attach
from harness import trace_command, wait_until
from perfetto import query
from reading import tool
from requesting import (
    UVICORN,
    Requests,
    assert_no_secret,
    fetch,
    main_part,
    serving,
    texts,
    trace_id,
    with_frameworks,
    written_so_far,
)
from rig import PROGRAMS, PYTHONS, sources

CLIENTS = PROGRAMS / "clients.py"
with_libraries = sources("conda-3.11-bridge", "conda-3.13-bridge")
GUNICORN = "-m gunicorn --bind=fd://{fd} --log-level=critical"
UWSGI = "--plugin=python3 --http-socket=fd://{fd} --module=sites:in_flask() --disable-logging"
FLASK = "/orders/<int:order>"
SITES = {
    "flask-gunicorn": (f"{GUNICORN} sites:in_flask()", FLASK),
    "flask-gevent": (f"{GUNICORN} -kgevent sites:in_flask()", FLASK),
    "flask-uwsgi": (UWSGI, FLASK),
    "fastapi-uvloop": (f"{UVICORN} --loop=uvloop sites:in_fastapi", "/orders/{order}"),
    "starlette": (f"{UVICORN} --loop=asyncio --http=h11 sites:in_starlette", "/orders/{order:int}"),
    "django-asgi": (f"{UVICORN} sites:in_django", "/orders/<int:order>"),
    "aiohttp": ("-m sites aiohttp {fd}", "/orders/{order}"),
}
HTTP_CLIENTS = ["http_client", "urllib", "requests", "httpx", "httpx_async", "aiohttp"]


def use(source, address, *clients, flags=()):
    """Each client's operations, with the text of the line that made each."""
    result = trace_command(
        [source.python.path, CLIENTS, address, *clients],
        "--events=+requests",
        "--filter=func==nothing",
        *flags,
        env=with_frameworks(source.python),
    )
    assert_no_secret(result.trace, result.stderr)
    found, lines = Requests(result.trace), CLIENTS.read_text().splitlines()
    operations = {name: found.only(name=f"GET /{name}")["operations"] for name in clients}
    for name, made in operations.items():
        for operation in made:
            assert operation["file"] == str(CLIENTS) and not operation["unfinished"], operation
            assert operation["peer"] == (None if "sqlite" in name else address), (name, operation)
            operation["code"] = lines[operation["line"] - 1]
    return operations


def check(operations, kind, *expected):
    assert [(o["kind"], o["text"]) for o in operations] == [(kind, text) for text, _ in expected]
    for operation, (_, code) in zip(operations, expected, strict=True):
        assert code in operation["code"]


def check_cursor(operations, text="select ?, %s", first=".execute("):
    check(operations, "sql", (text, first), (text, ".executemany("), ("COMMIT", "commit"))


@with_libraries
def test_postgresql(source):
    direct = ["psycopg2", "psycopg", "psycopg_async"]
    engines = ["sqlalchemy_psycopg2", "sqlalchemy_asyncpg", "sqlalchemy_sqlite"]
    with backends.postgresql() as address:
        operations = use(source, address, *direct, "asyncpg", *engines)
    for name in direct:
        check_cursor(operations[name])
    text = "select ?, $1"
    check(operations["asyncpg"], "sql", (text, "fetchval"), (text, "many"), ("COMMIT", "COMMIT"))
    for name, value in zip(engines, ["%(param_1)s", "$1::VARCHAR", "?"], strict=True):
        wanted = [operation for operation in operations[name] if "wanted" in operation["text"]]
        check(wanted, "sql", (f"SELECT {value} AS wanted", '"wanted"'))


@with_libraries
def test_mysql(source):
    with backends.mariadb() as address:
        check_cursor(use(source, address, "pymysql")["pymysql"])


@with_libraries
def test_redis(source):
    with backends.redis() as address:
        for operations in use(source, address, "redis", "redis_async").values():
            check(operations, "cache", ("SET", ".set("), ("PIPELINE", ".pipeline("))


@with_libraries
def test_each_outgoing_call_is_joined_to_its_request_after_a_merge(source):
    env = with_frameworks(source.python)
    with serving(source.python.path, f"{GUNICORN} sites:in_flask()", env) as (server, port):
        fetch(port, "/")
        flags = "--events=+requests", "--filter=func==nothing"
        with attach("--pid", server.pid, *flags, folder="server") as capture:
            for operations in use(source, f"127.0.0.1:{port}", *HTTP_CLIENTS).values():
                check(operations, "http", ("POST /next", "hunter2-body"))
            fetch(port, "/")
            served = capture.stop()
    tool("merge", "t.pftrace", served.trace, "-o", "all.pftrace")
    found = Requests("all.pftrace")
    for name in HTTP_CLIENTS:
        caller = found.only(name=f"GET /{name}")
        caused = found.only(parent_id=caller["span_id"])
        assert (caused["name"], caused["span_id"]) == (
            "POST /next",
            caller["operations"][0]["caused"],
        )
    arrows = "select 1 from flow join slice s on s.id = slice_out where s.category = 'operation'"
    assert len(query("all.pftrace", arrows)[0]) == len(HTTP_CLIENTS)


@with_libraries
@pytest.mark.parametrize("site", SITES)
def test_a_running_site(source, site):
    arguments, route = SITES[site]
    program, python = source.python.path, source.python
    if site.endswith("uwsgi"):
        program, python = "uwsgi-core", PYTHONS["system"]
    with serving(program, arguments, with_frameworks(python)) as (server, port):
        fetch(port, "/orders/1")
        with attach("--pid", server.pid, "--slow=290ms") as capture:
            statuses = [fetch(port, f"/orders/{n}?key=hunter2", n) for n in range(20)]
            wait_until(lambda: sum(route["count"] for route in written_so_far()["routes"]) == 20)
            result = capture.stop()
    assert statuses == [500 if order == 7 else 200 for order in range(20)]
    found = Requests(result.trace)
    assert (found.counts, found.errors) == ({f"GET {route}": 20}, {f"GET {route}": 1})
    request = found.only(trace_id=trace_id(13))
    assert (request["status"], request["parent_id"]) == (200, f"{13:016x}")
    assert (main_part(request), texts(request)) == ("sleep", ["select ? as item"])
    assert len(found.kept) < 10
    assert_no_secret(result.trace)


@with_libraries
@pytest.mark.parametrize(
    "server, name",
    [("grpc", "gRPC /shop.Orders/Show"), ("grpc_aio", "gRPC run_grpc_aio.<locals>.order")],
)
def test_grpc(source, server, name):
    command = [source.python.path, PROGRAMS / "sites.py", server]
    found = Requests(
        trace_command(command, "--slow=290ms", env=with_frameworks(source.python)).trace
    )
    assert (found.counts, found.errors) == ({name: 20}, {name: 1})
    assert ("sleep", ["select ? as item"]) in [(main_part(r), texts(r)) for r in found.kept]
