"""Requests are found in any server, followed wherever they go, and kept if they are slow."""

from collections import Counter

import pytest
from attaching import answer, ask, attach, target
from harness import run, trace_command, wait_until, write
from perfetto import calls_of, query, read_details, read_slices
from reading import PYTHON, convert, tool
from requesting import (
    Requests,
    assert_no_secret,
    main_part,
    main_wait,
    marked,
    place,
    texts,
    trace_id,
    with_frameworks,
    written_so_far,
)
from rig import EVERY_SOURCE, PROGRAMS, PYTHONS, ROOT, TRACER, sources

SERVERS = PROGRAMS / "own_servers.py"
ENV = {"PYTHONPATH": f"{PROGRAMS}:{ROOT}/src/python"}
every_bridge = sources(*(str(source) for source in EVERY_SOURCE if source.probes == "bridge"))
some_bridges = sources(*(f"conda-3.{minor}-bridge" for minor in (8, 11, 13, "14t")))
with_libraries = sources("conda-3.11-bridge", "conda-3.13-bridge")


def play(source, scene, *flags, **options):
    return trace_command([source.python.path, SERVERS, scene], *flags, **options)


def script(text, *flags, python=PYTHONS["conda-3.13"], env=ENV):
    """It has own_servers.py's names."""
    write("script.py", text)
    code = "import own_servers, runpy; runpy.run_path('script.py', vars(own_servers))"
    return trace_command([python.path, "-Bc", code], *flags, env=env)


@every_bridge
def test_only_a_slow_request_is_kept_and_all_are_counted(source):
    result = play(source, "orders", "--slow=290ms", "--filter=origin==user")
    found = Requests(result.trace)
    assert found.counts == {
        "GET /orders/{id}": 40,
        "GET (no route)": 1,
        "GET /fails": 1,
        "GET /raises": 1,
    }
    assert found.errors == {"GET /fails": 1, "GET /raises": 1}
    route = found.routes["GET /orders/{id}"]
    request = found.only(name="GET /orders/13")
    assert route["p50_ns"] < 290e6 and route["max_ns"] == request["total_ns"] >= 300e6
    assert (request["status"], request["parent_id"]) == (200, None)
    assert place(main_wait(request)["lines"][0]) == marked(SERVERS, "sleep")
    assert main_part(request) == "sleep"
    assert texts(request) == ["select ? as one"]
    assert place(request["operations"][0]) == marked(SERVERS, "query")
    assert (result.summary["requests"], result.summary["kept_requests"]) == (43, 1)
    assert Counter(s.function for s in result.slices) == dict.fromkeys(
        ["middleware", "plain", "slow", "query", "begin"], 1
    )


@some_bridges
def test_without_slow_everything_is_kept(source):
    result = play(source, "orders", "--events=+requests", "--filter=origin==user")
    assert len(Requests(result.trace).kept) == len(result.named("request")) == 43
    assert result.named("operation") == ["sql select"] * 42
    assert Counter(s.function for s in result.slices)["query"] == 43


@every_bridge
def test_a_streamed_response_lasts_until_its_last_byte(source):
    found = Requests(play(source, "streams", "--slow=290ms").trace)
    names = "chunks", "Iterator", "Iterable", "Closing", "generator", "asgi"
    assert {r["name"]: (r["status"], r["unfinished"], texts(r)) for r in found.kept} == {
        f"GET /{name}": (200, False, ["select ? as late"]) for name in names
    }


def check_interleaved(result):
    found, ways = Requests(result.trace), result.stdout.split()
    assert found.counts == {"GET /n/{id}": 200}
    ends = [request["start_ns"] + request["total_ns"] for request in found.kept]
    assert sum(request["start_ns"] < min(ends) for request in found.kept) == 200
    for request in found.kept:
        number = request["name"].rpartition("/")[2]
        assert sorted(texts(request)) == sorted(f"select ? as {way}_{number}" for way in ways)
    owners = {request["span_id"]: request["name"].rpartition("/")[2] for request in found.kept}
    serving, calls = {}, Counter()
    for s in read_details(result.trace):
        if s.category == "serving":
            serving[s.utid] = owners.get(s.arguments.get("span_id"))
        elif s.name.startswith("work_"):
            calls[s.name.split()[0], serving[s.utid]] += 1
    assert calls == {(f"work_{number}", str(number)): len(ways) for number in range(200)}


@every_bridge
def test_nothing_goes_to_the_wrong_one_of_200_requests(source):
    check_interleaved(play(source, "interleaved", "--slow=1ms", "--filter=origin==user"))


@with_libraries
@pytest.mark.parametrize("loop", ["uvloop", "gevent"])
def test_nor_on_other_loops(source, loop):
    """Samples and memory are on too, since each hooks what the others use."""
    flags = "--slow=1ms", "--filter=func==work_*", "--events=+memory,+samples"
    env = with_frameworks(source.python)
    check_interleaved(play(source, f"interleaved_on_{loop}", *flags, env=env))


def test_the_filter_picks_requests_by_name():
    flags = "--filter", 'origin==user && request=="GET /orders/1*"'
    result = trace_command([PYTHON, SERVERS, "orders"], *flags)
    found = Requests(result.trace)
    assert {r["name"] for r in found.kept} == {f"GET /orders/{n}" for n in [1, *range(10, 20)]}
    assert found.counts["GET /orders/{id}"] == 40
    assert Counter(s.function for s in result.slices)["plain"] == 11


def test_one_request_can_be_converted_alone():
    result = trace_command([PYTHON, SERVERS, "orders"], "--events=+requests", "-f", "origin==user")
    request = Requests(result.trace).only(name="GET /orders/13")
    for key in "span_id", "trace_id":
        slices = read_slices(convert(result.trace, "one.pftrace", "--request", request[key]))
        assert [s.function for s in calls_of(slices)] == [
            "middleware",
            "plain",
            "slow",
            "query",
            "begin",
        ]
        assert [s.name for s in slices if s.category == "request"] == ["GET /orders/{id}"]
    refusal = tool("report", "--request", "0123456789abcdef", result.trace, status=1)
    assert "has that id" in refusal.message()


def test_a_request_that_hangs_is_written_as_it_stands():
    hangs = """
        import os, own_servers
        def hangs(e, r):
            own_servers.query("early")
            os.read(0, 1)  # @hangs
        while os.write(1, b"ready\\n") and os.read(0, 1):
            own_servers.serve(hangs, "/hangs")
        """
    program = write("hangs.py", hangs).resolve()
    with target([PYTHON, "-B", program], env=ENV) as server:
        answer(server)
        with attach("--pid", server.pid, "--slow=50ms") as capture:
            print(file=server.stdin, flush=True)
            (early,) = wait_until(lambda: written_so_far()["requests"])
            result = capture.stop()
    for request in early, Requests(result.trace).only(name="GET /hangs"):
        assert (request["unfinished"], texts(request)) == (True, ["select ? as early"])
        assert place(main_wait(request)["lines"][0]) == marked(program, "hangs")


@some_bridges
def test_captures_come_and_go_beside_each_other(source):
    loop = "import own_servers\nwhile print(flush=True) or input(): own_servers.orders()"
    with target([source.python.path, "-Bc", loop], env=ENV) as server:
        answer(server)
        flags = "--pid", server.pid, "--slow=290ms"
        with attach(*flags, folder="a") as first:
            ask(server, "go")
            with attach(*flags, "--sql-literals", folder="b") as second:
                ask(server, "go")
                results = [first.stop()]
                ask(server, "go")
                results.append(second.stop())
        ask(server, "go")
        with attach(*flags, folder="c") as third:
            ask(server, "go")
            results.append(third.stop())
    for result, rounds, literal in zip(results, [2, 2, 1], ["?", "'hunter2'", "?"], strict=True):
        found = Requests(result.trace)
        assert found.counts["GET /orders/{id}"] == 40 * rounds
        assert list(map(texts, found.kept)) == [[f"select {literal} as one"]] * rounds


@some_bridges
def test_each_way_of_querying_sqlite_counts_once_with_its_fetching(source):
    text = """
        database = sqlite3.connect(":memory:")
        database.create_function("slow", 1, lambda last: last and slow())
        def application(e, r):
            for target in database, database.cursor():
                target.executescript("create table if not exists t (a)")
                target.executemany("insert into t values (?)", [[0], [0]])
            database.execute("insert into t values (1)")
            database.commit()
            return database.execute("select slow(a) from t").fetchall()
        serve(application, "/")
        """
    request = Requests(script(text, "--slow=200ms", python=source.python).trace).only(name="GET /")
    assert [text.split()[0] for text in texts(request)] == [
        *["create", "insert"] * 2,
        *["insert", "COMMIT", "select"],
    ]
    assert main_part(request) == "sql" and request["operations"][-1]["total_ns"] >= 300e6


@some_bridges
def test_rows_that_a_loop_reads_count_for_their_own_query(source):
    text = """
        database = sqlite3.connect(":memory:")
        database.create_function("slow", 1, lambda n: n == 3 and slow())
        rows = "with recursive t(n) as (select 0 union select n + 1 from t limit %d) "
        def nested(e, r):
            for _ in database.execute(rows % 5 + "select slow(n) from t"):
                for _ in database.execute("select 1"):
                    pass
            return []
        def many(e, r):
            for _ in database.execute(rows % 20_000 + "select length(hex(zeroblob(n))) from t"):
                pass
            return []
        serve(nested, "/nested")
        serve(many, "/many")
        """
    found = Requests(script(text, "--slow=1ms", python=source.python).trace)
    nested, many = found.only(name="GET /nested"), found.only(name="GET /many")
    assert [operation["total_ns"] >= 300e6 for operation in nested["operations"]] == [
        True,
        *[False] * 5,
    ]
    assert main_part(nested) == main_part(many) == "sql"
    assert many["split"]["sql_count"] == 1


@some_bridges
def test_threads_whose_connections_reuse_each_other_s_addresses(source):
    """One thread's close() can reach the recorder while the other's call is open."""
    text = """
        import http.client, socket
        listener = socket.create_server(("127.0.0.1", 0))
        def reply():
            while True:
                with listener.accept()[0] as client:
                    client.recv(1000); time.sleep(0.01); client.send(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
        def application(e, r):
            connection = http.client.HTTPConnection(*listener.getsockname())
            connection.request("GET", "/")
            for _ in range(300): quick()
            connection.getresponse()
            connection.close()
            return []
        def take_turns(own, other):
            for _ in range(50):
                own.acquire(); serve(application, "/"); other.release()
        threading.Thread(target=reply, daemon=True).start()
        turns = [threading.Semaphore(1), threading.Semaphore(0)]
        threads = [threading.Thread(target=take_turns, args=turns[::way]) for way in (1, -1)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        """
    found = Requests(script(text, "--slow=1ms", python=source.python).trace)
    calls = [call for request in found.kept for call in request["operations"]]
    assert [call["total_ns"] >= 10e6 for call in calls] == [True] * 100


@with_libraries
def test_a_request_that_runs_a_loop_of_its_own_is_explained_by_what_that_awaits(source):
    text = """
        import asgiref.sync, select, uvloop
        async def sleeps():
            await asyncio.sleep(LONG)  # @sleeps
        async def queries():
            database = sqlite3.connect(":memory:", check_same_thread=False)
            database.create_function("slow", 0, slow)
            await asyncio.to_thread(lambda: database.execute("select slow()"))  # @queries
        async def locks():
            await (lock := asyncio.Lock()).acquire()
            asyncio.get_running_loop().call_later(LONG, lock.release)
            await lock.acquire()  # @locks
        async def polls():
            await asyncio.to_thread(lambda: select.select([], [], [], LONG))  # @polls
        def in_asgiref(coroutine):
            async def wait(): await coroutine
            asgiref.sync.async_to_sync(wait)()
        for run in asyncio.run, uvloop.run, in_asgiref:
            for work in sleeps, queries, locks, polls:
                serve(lambda e, r: run(work()) or [], "/" + work.__name__)
        """
    result = script(text, "--slow=290ms", python=source.python, env=with_frameworks(source.python))
    parts = {"sleeps": "sleep", "queries": "sql", "locks": "lock", "polls": "sleep"}
    kept = Requests(result.trace).kept
    assert Counter((r["name"], main_part(r)) for r in kept) == {
        (f"GET /{n}", p): 3 for n, p in parts.items()
    }
    for request in kept:
        name = request["name"].removeprefix("GET /")
        [line] = request["operations"] or [
            line for line in main_wait(request)["lines"] if line["total_ns"] > 100e6
        ]
        assert line["line"] == marked("script.py", name)[1]


@with_libraries
def test_a_task_that_only_runs_beside_a_request_does_not_explain_it(source):
    text = """
        import aiohttp, socket, trio
        listener = socket.create_server(("127.0.0.1", 0))
        def reply(client):
            head = b"HTTP/1.1 200 OK\\r\\nContent-Length: 1\\r\\nConnection: close\\r\\n\\r\\n"
            early = len(head) * (b"/body" in client.recv(1000))
            client.send(head[:early]); slow(); client.send(head[early:] + b"x")
        def accept():
            while True: threading.Thread(target=reply, args=[listener.accept()[0]], daemon=True).start()
        async def get(path):
            async with aiohttp.ClientSession("http://%s:%d" % listener.getsockname()) as session:
                await (await session.get(path)).read()  # @get
        async def beat():
            while True: await asyncio.sleep(0.02)
        async def listen():
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            await reader.read()
        async def application(scope, r, w):
            sleeps = scope["path"] == "/sleeps"
            beside.append(asyncio.create_task(listen() if sleeps else beat()))
            await (asyncio.sleep(LONG) if sleeps else get(scope["path"]))
        async def on_trio(scope, r, w):
            await trio.sleep(LONG)
        beside = []
        threading.Thread(target=accept, daemon=True).start()
        for path in "/head", "/body", "/sleeps":
            asyncio.run(serve_async(application, path))
        trio.run(serve_async, on_trio, "/trio")
        """
    result = script(text, "--slow=290ms", python=source.python, env=with_frameworks(source.python))
    found = Requests(result.trace)
    assert {request["name"]: main_part(request) for request in found.kept} == {
        "GET /head": "http",
        "GET /body": "socket",
        "GET /sleeps": "sleep",
        "GET /trio": "sleep",
    }
    wait = main_wait(found.only(name="GET /body"))
    assert place(wait["lines"][0]) == marked(result.folder / "script.py", "get")
    assert wait["peer"] == found.only(name="GET /head")["operations"][0]["peer"]


def test_a_call_whose_reply_another_thread_reads():
    text = """
        import http.client, socket
        listener = socket.create_server(("127.0.0.1", 0))
        def in_thread(*call):
            (thread := threading.Thread(target=call[0], args=call[1:])).start(); thread.join()
        def application(e, r):
            connection = http.client.HTTPConnection(*listener.getsockname())
            in_thread(connection.request, "GET", "/")
            (client := listener.accept()[0]).send(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
            connection.getresponse()
            slow()
            return []
        serve(application, "/")
        """
    request = Requests(script(text, "--slow=200ms").trace).only(name="GET /")
    assert (texts(request), main_part(request)) == (["GET /"], "sleep")


@some_bridges
def test_work_that_a_request_does_not_wait_for_does_not_explain_it(source):
    text = """
        jobs, pool, started = queue.Queue(), queue.LifoQueue(), threading.Event()
        def worker():
            jobs.get()
            query("logged")
            started.set()
            database = sqlite3.connect(":memory:")
            database.create_function("slow", 0, slow)
            database.execute("select slow()")
        def application(e, r):
            jobs.put(object())
            pool.put(object())
            started.wait()
            slow()
            return []
        def not_a_request():
            pool.get()
            query("pooled")
        for target in worker, not_a_request:
            threading.Thread(target=target, daemon=True).start()
        serve(application, "/")
        """
    request = Requests(script(text, "--slow=200ms", python=source.python).trace).only(name="GET /")
    assert texts(request) == ["select ? as logged", "select slow()"]
    assert main_part(request) == "sleep"


def test_a_span_can_be_a_request():
    spans = """
        from bpftrace_py import span
        @span("job", request=True)
        def job(number):
            with span("part", request=True):
                query("job")
            if number == 2:
                slow()
                raise ValueError
        for number in range(3):
            try:
                job(number)
            except ValueError:
                job(0)
        """
    found = Requests(script(spans, "--slow=290ms").trace)
    assert (found.counts, found.errors) == ({"job": 4}, {"job": 1})
    assert texts(found.only(failed=True)) == ["select ? as job"]


def test_a_malformed_traceparent_is_ignored():
    good = f"00-{trace_id(0xAB)}-{0xCD:016x}-01"
    bad = [good.upper(), good + "-x", "ff" + good[2:], good[:-1], f"00-{trace_id(0)}{good[35:]}"]
    headers = [good, f"01{good[2:]}-more", *bad, good[:36] + "0" * 16 + "-01", "x" * 100_000]
    text = f"for n, h in enumerate({headers}): serve(plain, f'/n{{n}}', HTTP_TRACEPARENT=h)"
    found = Requests(script(text, "--events=+requests").trace)
    assert {r["name"]: r["parent_id"] for r in found.kept if r["trace_id"] == trace_id(0xAB)} == {
        "GET /n0": f"{0xCD:016x}",
        "GET /n1": f"{0xCD:016x}",
    }
    assert sum(request["parent_id"] is None for request in found.kept) == len(headers) - 2


def test_past_1000_routes_the_rest_count_as_one():
    text = """
        import itertools
        for letters in itertools.islice(itertools.product("ghijklmnopqrstuvwxyz", repeat=3), 1200):
            serve(plain, "/" + "".join(letters))
        """
    result = script(text, "--slow=1h")
    counts = Requests(result.trace).counts
    assert Counter(counts.values()) == {1: 1000, 200: 1}, result.stderr
    assert counts["(other routes)"] == 200
    assert "1,000 routes" in result.stderr


@pytest.mark.parametrize("filter", ["func==none", "func==none, request=='GET /users/{name}'"])
def test_requests_that_stall_before_they_are_routed_go_by_their_route(filter):
    text = """
        import asyncio, itertools
        from starlette.responses import Response
        from starlette.routing import Route, Router
        router = Router([Route("/users/{name}", Response())])
        async def middleware(scope, receive, send):
            await asyncio.sleep(2)
            await router(scope, receive, send)
        async def main():
            names = itertools.islice(itertools.product("ghijklmnopqrstuvwxyz", repeat=3), 1200)
            await asyncio.gather(*(serve_async(middleware, "/users/" + "".join(n)) for n in names))
        asyncio.run(main())
        """
    env = with_frameworks(PYTHONS["conda-3.13"])
    result = script(text, "--slow=1ms", "--filter", filter, env=env)
    found = Requests(result.trace)
    assert (found.counts, len(found.kept)) == ({"GET /users/{name}": 1200}, 1200)
    assert result.summary["warnings"] == {}


def test_what_a_framework_does_not_route_makes_no_route_for_each_path():
    text = """
        from starlette.responses import Response
        from starlette.routing import Mount, Route, Router
        from starlette.staticfiles import StaticFiles
        router = Router([Route("/private", Response(status_code=403)), Mount("/static", StaticFiles(directory="."))])
        async def middleware(scope, receive, send):
            status = {"/.env": 401, "/wp-admin": 301, "/health": 200, "/preflight": 200}.get(scope["path"])
            await (Response(status_code=status) if status else router)(scope, receive, send)
        for path in "/private", "/.env", "/wp-admin", "/health", "/static/script.py":
            asyncio.run(serve_async(middleware, path))
        asyncio.run(serve_async(middleware, "/preflight", "OPTIONS"))
        """
    result = script(text, "--slow=1h", env=with_frameworks(PYTHONS["conda-3.13"]))
    assert Requests(result.trace).counts == {
        "GET /private": 1,
        "GET (no route)": 2,
        "GET /health": 1,
        "GET /static/*": 1,
        "OPTIONS (no route)": 1,
    }


def test_hostile_text_is_bounded_and_valid():
    text = r"""
        serve(plain, "/caf\xc3\xa9/\xff\x1b[2J\0x")
        serve(plain, "/" + "long/" * 100_000)
        asyncio.run(serve_async(streams_async, "/\ud800\U0001f600?hunter2"))
        def odd(e, r):
            database = sqlite3.connect(":memory:")
            for sql in "select 'hunter2", "select " + "x, " * 100_000 + "1", "/* hunter2 */", 7:
                try:
                    database.execute(sql)
                except Exception:
                    pass
            return []
        serve(odd, "/odd")
        serve(odd, object())
        """
    result = script(text, "--events=+requests", "--filter=func==odd")
    found = Requests(result.trace)
    names = [request["name"] for request in sorted(found.kept, key=lambda r: r["start_ns"])]
    assert names[0].startswith("GET /café/\ufffd\x1b[2J") and 500 < len(names[1]) < 600
    assert names[2:] == ["GET /\ufffd\U0001f600", "GET /odd", "GET "]
    unreadable, long, *empty = texts(found.only(name="GET /odd"))
    assert (unreadable, empty) == ("select", ["", ""])
    assert long.startswith("select x, x") and long.endswith("...") and len(long) < 1024
    assert "\x1b" not in tool("report", "--requests", result.trace).stdout
    assert_no_secret(result.trace)


@some_bridges
def test_none_of_the_programs_code_is_run_to_read_a_value(source):
    text = """
        import http.client
        ran = []
        def trap(*_): ran.append(1)
        class Environ(dict): __getitem__ = get = __contains__ = __missing__ = trap
        class Text(str): __str__ = __repr__ = __len__ = __getitem__ = trap
        class Connection(http.client.HTTPConnection):
            __getattr__ = trap
            _dns_host = property(trap)
        def application(e, r):
            connection = Connection("localhost", 1)
            connection.putrequest("GET", "/next")
            connection.close()
        application(Environ(REQUEST_METHOD="GET", PATH_INFO=Text("/first")), print)
        assert not ran
        """
    found = Requests(script(text, "--events=+requests", python=source.python).trace)
    (call,) = found.only(name="GET /first")["operations"]
    assert (call["text"], call["peer"]) == ("GET /next", "localhost:1")


@with_libraries
def test_any_other_network_wait_names_its_peer(source):
    text = """
        import socket, gevent.socket
        listener = socket.create_server(("127.0.0.1", 0))
        address = listener.getsockname()
        print("%s:%d" % address)
        def answer():
            while peer := listener.accept()[0]:
                slow()
                peer.close()
        threading.Thread(target=answer, daemon=True).start()
        async def stream(s, r, w):
            reader, writer = await asyncio.open_connection(*address)
            await reader.read()
        async def raw(s, r, w):
            with socket.create_connection(address) as client:
                client.setblocking(False)
                await asyncio.get_running_loop().sock_recv(client, 1)
        for module, timeout in (socket, None), (socket, 99), (gevent.socket, None):
            serve(lambda e, r: [module.create_connection(address, timeout).recv(1)], "/waits")
        for application in stream, raw:
            asyncio.run(serve_async(application, "/awaits"))
        """
    result = script(text, "--slow=200ms", python=source.python, env=with_frameworks(source.python))
    waits = [main_wait(request) for request in Requests(result.trace).kept]
    assert [(w["kind"], w["peer"]) for w in waits] == [("socket", result.stdout.strip())] * 5, (
        result.stderr
    )


@with_libraries
def test_any_await_names_its_line(source):
    text = """
        import gevent.event, os
        def later(action):
            asyncio.get_running_loop().call_later(LONG, action)
        async def inner(event):
            await event.wait()  # @event
        async def event(s, r, w):
            event = asyncio.Event()
            later(event.set)
            await inner(event)
        async def lock(s, r, w):
            lock = asyncio.Lock()
            await lock.acquire()
            later(lock.release)
            async with lock:  # @lock
                pass
        def result():
            later(lambda: future.set_result(0))
            return (future := asyncio.Future())
        async def gather(s, r, w):
            await asyncio.gather(result())  # @gather
        async def shield(s, r, w):
            await asyncio.shield(result())  # @shield
        async def wait(s, r, w):
            await asyncio.wait([result()])  # @wait
        async def handler():
            asyncio.get_running_loop().call_soon((done := asyncio.Event()).set)
            await done.wait()
        exec(compile("async def library(s, r, w): await result(); await handler()", os.__file__, "exec"))
        for application in gather, shield, wait, library:
            asyncio.run(serve_async(application, "/" + application.__name__))
        def greenlet(e, r):
            gevent.event.Event().wait(LONG)  # @greenlet
            return []
        asyncio.run(serve_async(event, "/event"))
        asyncio.run(serve_async(lock, "/lock"))
        serve(greenlet, "/greenlet")
        """
    flags = "--slow=200ms", "--filter=func==nothing"
    result = script(text, *flags, python=source.python, env=with_frameworks(source.python))
    found = Requests(result.trace)
    for name in "event", "lock", "greenlet", "gather", "shield", "wait":
        wait = main_wait(found.only(name=f"GET /{name}"))
        assert wait["kind"] == ("lock" if name == "lock" else "await")
        assert place(wait["lines"][0]) == marked(result.folder / "script.py", name)
        assert wait["lines"][0]["total_ns"] > 250e6, name
    lines = main_wait(found.only(name="GET /library"))["lines"]
    assert sum(line["total_ns"] for line in lines if line["function"] == "handler") < 100e6


def test_a_request_that_outgrows_the_buffer_is_kept_with_a_warning():
    text = """
        def busy(e, r):
            for _ in range(100_000):
                quick()
            return []
        serve(busy, "/busy")
        """
    result = script(text, "--slow=1h", "--buffer=1M", "--filter=func==quick")
    assert len(result.slices) == 100_000 and "--buffer" in result.stderr


def test_flows_lead_from_a_request_to_its_threads():
    text = """
        def spread(e, r):
            thread = threading.Thread(target=slow)
            thread.start()
            thread.join()
            return []
        serve(spread, "/spread")
        """
    threads = """select count(distinct utid) as threads from slice join thread_track k on k.id = track_id
        where slice.id in (select slice_in from flow union select slice_out from flow)"""
    requests = """select distinct name from slice where category = 'request'
        and id in (select slice_in from flow union select slice_out from flow)"""
    assert query(script(text, "--slow=200ms").trace, threads, requests) == [
        [{"threads": 2}],
        [{"name": "GET /spread"}],
    ]


@pytest.mark.parametrize(
    "flags", ["--probes=native", "--probes=sample", "--last=1s", "--trigger=func==f"]
)
def test_what_cannot_go_with_slow_is_refused(flags):
    python = PYTHONS["debian-3.9"].path
    assert "--slow" in run([TRACER, "--slow=1s", flags, "--", python], status=125).message()
