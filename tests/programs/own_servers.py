"""usage: own_servers.py SCENE

Applications and servers of no known make, whose parameters have unusual names.
"""

import asyncio
import concurrent.futures
import queue
import sqlite3
import sys
import threading
import time

LONG = 0.3
INTERLEAVED = 200


def query(name):
    sqlite3.connect(":memory:").execute(f"select 'hunter2' as {name}")  # @query


def serve(application, path, **headers):
    def begin(line, fields, failure=None):
        pass

    body = application({"REQUEST_METHOD": "GET", "PATH_INFO": path, **headers}, begin)
    try:
        for _ in body:
            pass
    finally:
        if hasattr(body, "close"):
            body.close()


async def serve_async(application, path, method="GET"):
    async def take():
        return {"type": "http.request"}

    async def give(message):
        pass

    await application({"type": "http", "method": method, "path": path, "headers": []}, take, give)


def quick():
    pass


def slow():
    time.sleep(LONG)  # @sleep


def plain(e, r):
    path = e["PATH_INFO"]
    if path == "/raises":
        raise ValueError
    slow() if path.endswith("13") else quick()
    query("one")
    r({"/missing": "404 Not Found", "/fails": "500 Error"}.get(path, "200 OK"), [])
    return [b""]


def middleware(e, r):
    return plain(e, r)


def orders():
    for number in range(40):
        serve(middleware, f"/orders/{number}")
    for path in "/missing", "/fails", "/raises":
        try:
            serve(middleware, path)
        except ValueError:
            quick()
    query("outside")


def chunks():
    yield b""
    slow()
    query("late")
    yield b""


class Iterator:
    def __init__(self):
        self.inner = chunks()

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.inner)


class Iterable:
    def __iter__(self):
        yield from chunks()


class Closing:
    def __iter__(self):
        return chunks()

    def close(self):
        pass


def returns_body(e, r):
    r("200 OK", [])
    return globals()[e["PATH_INFO"][1:]]()


def is_generator(e, r):
    r("200 OK", [])
    yield from chunks()


async def streams_async(s, r, w):
    await w({"type": "http.response.start", "status": 200})
    await w({"type": "http.response.body", "more_body": True})
    await asyncio.sleep(LONG)
    query("late")
    await w({"type": "http.response.body"})


def streams():
    for name in "chunks", "Iterator", "Iterable", "Closing":
        serve(returns_body, f"/{name}")
        query("outside")
    serve(is_generator, "/generator")
    query("outside")
    asyncio.run(serve_async(streams_async, "/asgi"))


WAYS = ["direct", "task", "gather", "executor", "thread", "callback", "timer", "last"]
WAYS += ["to_thread"] * (sys.version_info >= (3, 9)) + ["group"] * (sys.version_info >= (3, 11))
pool = concurrent.futures.ThreadPoolExecutor(3)


def worker_for(number):
    """A function that only this request calls."""
    source = f"def work_{number}(way): query(way + '_{number}')"
    exec(compile(source, __file__, "exec"), globals())
    return globals()[f"work_{number}"]


async def shared(s, r, w):
    loop, work = asyncio.get_running_loop(), WORK[int(s["path"].rpartition("/")[2])]

    async def later(way):
        await asyncio.sleep(0.001)
        work(way)

    work("direct")
    await asyncio.sleep(0.01)
    await asyncio.create_task(later("task"))
    await asyncio.gather(asyncio.sleep(0), later("gather"))
    await loop.run_in_executor(pool, work, "executor")
    loop.call_soon(work, "callback")
    loop.call_later(0.001, work, "timer")
    for way, jobs in QUEUES.items():
        done = loop.create_future()
        jobs.put_nowait((work, way, done))
        await done
    thread = threading.Thread(target=work, args=["thread"])
    thread.start()
    while thread.is_alive():
        await asyncio.sleep(0.005)
    if "to_thread" in WAYS:
        await asyncio.to_thread(work, "to_thread")
    if "group" in WAYS:
        async with asyncio.TaskGroup() as group:
            group.create_task(later("group"))
    if "anyio" in WAYS:
        await sys.modules["anyio"].to_thread.run_sync(work, "anyio")
    await later("last")
    await w({"type": "http.response.start", "status": 200})
    await w({"type": "http.response.body"})


WORK, QUEUES = [], {}


def run_job(work, way, done):
    work(way)
    done.get_loop().call_soon_threadsafe(done.set_result, None)


def start_workers():
    def in_thread(jobs):
        while True:
            run_job(*jobs.get())

    async def in_task(jobs):
        while True:
            run_job(*await jobs.get())

    QUEUES.update(queue=queue.Queue(), simple=queue.SimpleQueue(), waited=asyncio.Queue())
    WAYS.extend(QUEUES)
    for way in "queue", "simple":
        threading.Thread(target=in_thread, args=[QUEUES[way]], daemon=True).start()
    return asyncio.create_task(in_task(QUEUES["waited"]))


def interleaved():
    async def main():
        _worker = start_workers()
        await asyncio.gather(*(serve_async(shared, f"/n/{n}") for n in range(INTERLEAVED)))

    WORK.extend(map(worker_for, range(INTERLEAVED)))
    asyncio.run(main())
    print(*WAYS)


def interleaved_on_uvloop():
    import anyio.to_thread  # noqa: F401
    import uvloop

    WAYS.append("anyio")
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    interleaved()


def interleaved_on_gevent():
    import gevent

    def application(e, r):
        work = WORK[int(e["PATH_INFO"].rpartition("/")[2])]
        work("direct")
        gevent.sleep(0.01)
        gevent.spawn(work, "child").join()
        work("last")
        r("200 OK", [])
        return []

    WORK.extend(map(worker_for, range(INTERLEAVED)))
    gevent.joinall([gevent.spawn(serve, application, f"/n/{n}") for n in range(INTERLEAVED)])
    print("direct child last")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
