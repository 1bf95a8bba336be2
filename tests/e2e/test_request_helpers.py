"""Another thread's or task's work explains a request's wait only if the request waited for it."""

from own_serving import script, some_bridges, with_libraries
from requesting import Requests, main_part, main_wait, marked, place, with_frameworks

WORK = """
        import concurrent.futures, multiprocessing.pool
        def select_for(seconds):
            database = sqlite3.connect(":memory:")
            database.create_function("pause", 0, lambda: time.sleep(seconds))
            database.execute("select pause()")
        def in_thread(*call):
            thread = threading.Thread(target=call[0], args=call[1:], daemon=True)
            thread.start()
            return thread
        """


def explain(source, text):
    flags = "--slow=250ms", "--filter=origin==user"
    result = script(WORK + text, *flags, python=source.python, env=with_frameworks(source.python))
    return result.folder / "script.py", Requests(result.trace).kept


def causes(requests):
    return sorted(
        (request["name"].removeprefix("GET /"), main_part(request)) for request in requests
    )


@some_bridges
def test_a_thread_that_did_not_end_a_wait_does_not_explain_it(source):
    text = """
        def poll():
            while not released.is_set(): select_for(0.002)
        def wait_beside(*work, seconds=LONG):
            global released
            begun, released = threading.Event(), threading.Event()
            def application(e, r):
                in_thread(*work)
                begun.set()
                released.wait()  # @released
                return []
            in_thread(lambda: (begun.wait(), time.sleep(seconds), released.set()))
            return application
        def timeout(e, r):
            in_thread(select_for, 9)
            threading.Event().wait(LONG)  # @timeout
            return []
        serve(wait_beside(select_for, LONG * 0.8), "/shorter")
        serve(wait_beside(poll), "/polls")
        serve(wait_beside(select_for, 9), "/longer")
        serve(wait_beside(select_for, 9, seconds=1.5), "/hangs")
        serve(timeout, "/timeout")
        """
    path, requests = explain(source, text)
    names = "hangs", "longer", "polls", "shorter", "timeout"
    assert causes(requests) == [(name, "lock") for name in names]
    for request in requests:
        mark = "timeout" if "timeout" in request["name"] else "released"
        assert place(main_wait(request)["lines"][0]) == marked(path, mark)
        assert request["operations"]


@some_bridges
def test_a_thread_that_ended_a_wait_explains_it(source):
    text = """
        executor, pool = concurrent.futures.ThreadPoolExecutor(2), multiprocessing.pool.ThreadPool(1)
        def joins():
            in_thread(select_for, LONG).join()
        def chains():
            in_thread(lambda: executor.submit(joins).result()).join()
        def pools():
            pool.apply(select_for, [LONG])
        def polls():
            thread = in_thread(select_for, 0.8)
            while thread.is_alive(): thread.join(0.55)
        def streams():
            items = queue.Queue()
            in_thread(lambda: (select_for(LONG), items.put(0), time.sleep(9)))
            items.get()
        def picks():
            in_thread(time.sleep, 9)
            executor.submit(select_for, LONG).result()
            in_thread(time.sleep, 9)
        for work in joins, chains, pools, polls, streams, picks:
            serve(lambda e, r: work() or [], "/" + work.__name__)
        """
    names = "chains", "joins", "picks", "polls", "pools", "streams"
    assert causes(explain(source, text)[1]) == [(name, "sql") for name in names]


@with_libraries
def test_a_task_that_did_not_end_an_await_does_not_explain_it(source):
    text = """
        import uvloop
        async def wait_beside(work):
            beside.append(asyncio.ensure_future(work))
            asyncio.get_running_loop().call_later(LONG, (event := asyncio.Event()).set)
            await event.wait()  # @event
        async def nap(seconds):
            await asyncio.sleep(seconds)
        async def longer(s, r, w): await wait_beside(nap(9))
        async def shorter(s, r, w): await wait_beside(nap(LONG * 0.7))
        async def thread(s, r, w): await wait_beside(asyncio.to_thread(select_for, LONG * 0.7))
        async def nested(s, r, w): await asyncio.create_task(wait_beside(nap(9)))
        beside = []
        for run in asyncio.run, uvloop.run:
            for application in longer, shorter, thread, nested:
                run(serve_async(application, "/" + application.__name__))
        """
    path, requests = explain(source, text)
    names = "longer", "shorter", "thread", "nested"
    assert causes(requests) == sorted((name, "await") for name in names * 2)
    for request in requests:
        line = main_wait(request)["lines"][0]
        assert place(line) == marked(path, "event") and line["total_ns"] > 250e6


@with_libraries
def test_a_task_that_ended_an_await_explains_it(source):
    text = """
        import anyio, uvloop
        def work(seconds=LONG):
            return asyncio.to_thread(select_for, seconds)
        async def gathers(s, r, w): await asyncio.gather(work(), work(0.01))
        async def in_anyio(s, r, w): await anyio.to_thread.run_sync(select_for, LONG)
        async def takes_turns(s, r, w):
            async def one():
                async with turn: await work(LONG / 5)
            turn = asyncio.Semaphore(1)
            await asyncio.wait([asyncio.create_task(one()) for _ in range(5)])
        async def races(s, r, w):
            tasks = [asyncio.create_task(each) for each in (asyncio.sleep(9), work())]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        async def many_tasks(s, r, w):
            await asyncio.gather(*(asyncio.sleep(0) for _ in range(300)))
            await asyncio.create_task(work(2 * LONG))
        async def many_steps(s, r, w):
            for _ in range(3000): await asyncio.sleep(0)
            await asyncio.create_task(work(2 * LONG))
        for run in asyncio.run, uvloop.run:
            for application in gathers, in_anyio, takes_turns, races, many_tasks, many_steps:
                run(serve_async(application, "/" + application.__name__))
        """
    names = "gathers", "in_anyio", "takes_turns", "races", "many_tasks", "many_steps"
    assert causes(explain(source, text)[1]) == sorted((name, "sql") for name in names * 2)


@with_libraries
def test_a_greenlet_explains_only_a_wait_that_it_ended(source):
    text = """
        import gevent, gevent.event, gevent.socket, socket
        listener = socket.create_server(("127.0.0.1", 0))
        def read(seconds):
            client = gevent.socket.create_connection(listener.getsockname())
            gevent.get_hub().loop.timer(seconds).start(listener.accept()[0].close)
            client.recv(1)
        def joins(): gevent.spawn(read, LONG).join()
        def beside():
            gevent.spawn(read, LONG * 0.7)
            gevent.event.Event().wait(LONG)
        for work in joins, beside:
            serve(lambda e, r: work() or [], "/" + work.__name__)
        """
    assert causes(explain(source, text)[1]) == [("beside", "await"), ("joins", "socket")]
