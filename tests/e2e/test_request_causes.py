"""A slow request's time goes to the right cause, operation and line."""

from collections import Counter

from own_serving import script, some_bridges, with_libraries
from requesting import (
    Requests,
    main_part,
    main_wait,
    marked,
    place,
    texts,
    with_frameworks,
)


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
