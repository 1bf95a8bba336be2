"""asyncio's tasks on tracks of their own, and stacks that greenlets switch."""

import urllib.request
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from attaching import attach
from harness import OWN_CODE, TIMEOUT, tree
from perfetto import full_outline, outline, query
from requesting import serving
from rig import PROGRAMS, each_bridge, four_sources, sources, three_bridges, with_libraries
from scenes import play
from test_servers import UVICORN

TRACKS = """
    select k.name as track, s.name, s.ts, s.dur, extract_arg(s.arg_set_id, 'debug.cut') as cut
    from slice s join process_track k on k.id = s.track_id where category = 'task'
    order by s.ts, s.depth"""
FLOWS = """
    select a.name as source, extract_arg(a.arg_set_id, 'debug.task') as source_task, p.name as caller,
        b.name as target, extract_arg(b.arg_set_id, 'debug.task') as task, k.name as track
    from flow join slice a on a.id = slice_out join slice b on b.id = slice_in
    left join slice p on p.id = a.parent_id left join process_track k on k.id = b.track_id"""
MANY = """
    async def child(gate):
        await gate.wait()
        await asyncio.sleep(0)
    async def main():
        gate = asyncio.Event()
        tasks = [asyncio.create_task(child(gate), name=f"job {i}") for i in range(1000)]
        await asyncio.sleep(0)
        gate.set()
        for task in tasks: await task
    run(main())
"""


def tracks_of(result):
    tracks = defaultdict(list)
    for row in query(result.trace, TRACKS)[0]:
        tracks[row["track"]].append(row)
    return tracks


def steps_of(result):
    """How many each task took, and whether its track is cut."""
    return {
        name: (sum(row["name"] == "running" for row in rows), rows[0]["cut"])
        for name, rows in tracks_of(result).items()
    }


def check_many(result):
    jobs = {name: steps for name, steps in steps_of(result).items() if name.startswith("job")}
    assert jobs == {f"job {i}: child": (3, None) for i in range(1000)}
    flows = Counter(
        tuple(row.values()) if not row["source_task"] else (row["source_task"], row["task"])
        for row in query(result.trace, FLOWS)[0]
        if row["target"] == "task child"
    )
    creation = ("create task child", None, "main (scene)", "task child")
    expected = Counter()
    for job in (f"job {i}" for i in range(1000)):
        expected.update(
            [(*creation, job, None), (*creation, None, f"{job}: child"), (job, job), (job, job)]
        )
    assert flows == expected
    assert sum(s.function == "child" for s in result.slices) == 3000


FUNCTIONS = "func==main or func==child"


@each_bridge
def test_a_thousand_tasks(source):
    imports = "import asyncio; run = asyncio.run"
    check_many(play(source, "attach", MANY, "--events=+async", filter=FUNCTIONS, imports=imports))


@three_bridges
def test_a_thousand_tasks_on_uvloop(source):
    options = {"imports": "import asyncio; from uvloop import run", "env": with_libraries(source)}
    check_many(play(source, "launch", MANY, "--events=+async", filter=FUNCTIONS, **options))


@each_bridge
def test_tasks_end_however_they_do(source):
    body = """
        async def waits(): await asyncio.sleep(60)
        async def cancelled(): await waits()
        async def recovers():
            try: await waits()
            except asyncio.CancelledError: await asyncio.sleep(0)
        async def fails(): raise KeyError
        async def main():
            tasks = [asyncio.create_task(f(), name="t") for f in (cancelled, recovers, fails)]
            await asyncio.sleep(0)
            for task in tasks: task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            asyncio.create_task(waits(), name="left")
            await asyncio.sleep(0)
            os._exit(0)
        asyncio.run(main())
    """
    result = play(source, "launch", body, "--events=+async", imports="import asyncio")
    assert steps_of(result) == {
        "Task-1: main": (4, "end"),
        "t: cancelled": (2, None),
        "t: recovers": (3, None),
        "t: fails": (1, None),
        "left: waits": (1, "end"),
    }


@sources("conda-3.12-bridge", "conda-3.14-bridge")
def test_an_eager_task_steps_inside_its_creator(source):
    body = """
        async def child(): await asyncio.sleep(0)
        async def main():
            await asyncio.Task(child(), loop=asyncio.get_running_loop(), eager_start=True)
        asyncio.new_event_loop().run_until_complete(main())
    """
    result = play(source, "launch", body, "--events=python,async", imports="import asyncio")
    assert full_outline([s for s in result.parts[0] if s.tid], "task") == tree("""
        create task main
        task main
          main
            create task child
            task child
              child
        task child
          child
        task main
          main
    """)


def get(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=TIMEOUT) as response:
        return response.read()


@three_bridges
def test_loops_on_two_threads_reuse_each_other_s_addresses(source):
    """Each thread's events come in batches of its own, which end in the middle of a task."""
    body = """
        async def job():
            for _ in range(20): await asyncio.sleep(0)
        def take_turns(own, other):
            loop = asyncio.new_event_loop()
            for number in range(150):
                own.acquire()
                loop.run_until_complete(loop.create_task(job(), name=f"job {id(own)} {number}"))
                other.release()
        turns = [threading.Semaphore(1), threading.Semaphore(0)]
        threads = [threading.Thread(target=take_turns, args=turns[::way]) for way in (1, -1)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        """
    result = play(source, "launch", body, "--events=+async", imports="import asyncio\n")
    assert Counter(steps_of(result).values()) == {(21, None): 300}


@three_bridges
def test_a_task_that_is_made_on_one_thread_and_run_on_others(source):
    body = """
        async def job():
            for _ in range(2): await asyncio.sleep(0)
        loop = asyncio.new_event_loop()
        loop.create_task(job(), name="job")
        for _ in range(3):
            loop.call_soon(loop.stop)
            thread = threading.Thread(target=loop.run_forever); thread.start(); thread.join()
        """
    result = play(source, "launch", body, "--events=+async", imports="import asyncio\n")
    assert [steps for steps, _ in steps_of(result).values()] == [3]


def trace_fastapi(source, loop):
    arguments = f"{UVICORN} --loop={loop} fastapi_site:app"
    with serving(source.python.path, arguments, with_libraries(source)) as (server, port):
        get(port, "health")
        flags = ["--events=+async", "-f", OWN_CODE, "--pid", server.pid]
        with attach(*flags) as capture, ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(get, [port] * 4, ["report", "price", "price", "price"]))
            get(port, "health")
            assert answers == [b'"report"', *[b'"price"'] * 3]
            return capture.stop()


@three_bridges
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_fastapi_shows_who_blocked_the_loop_and_whom_it_delayed(source, loop):
    result = trace_fastapi(source, loop)
    (blocker,) = (s for s in result.slices if s.function == "render_report")
    assert any(
        s.name.startswith("sleep") and s.depth == 3 and s.dur > 240e6 for s in result.parts[0]
    )
    delayed = [
        (name, row)
        for name, rows in tracks_of(result).items()
        for row in rows
        if row["name"] == "delayed by render_report" and ": price in RequestResponseCycle" in name
    ]
    assert len({name for name, _ in delayed}) == len(delayed) == 3
    for _, row in delayed:
        assert row["ts"] <= blocker.ts < blocker.ts + blocker.dur <= row["ts"] + row["dur"]


@four_sources
@pytest.mark.parametrize("how", ["launch", "attach"])
def test_a_gevent_server_gives_exact_trees(source, how):
    site = (PROGRAMS / "gevent_site.py").read_text()
    setup, _, body = site.partition('os.write(1, b"ready\\n")\nos.read(0, 1)\n')
    calls = "func==handle or func==pauses or func==leaf"
    result = play(source, how, body, filter=calls, imports=setup, env=with_libraries(source))
    # A handler is drawn once for each stretch that it runs, as a coroutine is.
    assert (
        outline(result.slices)
        == "handle\n  leaf\n  pauses\n" * 3 + "handle\n  pauses\n    leaf\n" * 3
    )


@four_sources
def test_greenlets_keep_the_program_s_own_trace_function(source):
    body = """
        heard = []
        def deep(): main.switch(); leaf()
        def other(): deep()
        def drives(): child.switch(); leaf(); child.switch()
        main, child = greenlet.getcurrent(), greenlet.greenlet(other)
        before = greenlet.settrace(eval("lambda event, _: heard.append(event)"))
        drives()
        print(before, heard, greenlet.gettrace().__name__)
    """
    result = play(source, "launch", body, imports="import greenlet", env=with_libraries(source))
    assert result.stdout == f"None {['switch'] * 4} <lambda>\n"
    assert outline(result.slices) == tree("""
        drives
        other
          deep
        drives
          leaf
        other
          deep
            leaf
        drives
    """)
