"""`auto` and `passive`, which leave native probes once those cost a process too much."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest
import slow_requests
from attaching import (
    answer,
    ask,
    attach,
    bridge_mappings,
    joining,
    namespace,
    own_cgroup,
    semaphores,
    target,
    within,
)
from harness import recorder_of, trace_command, tree, wait_until, write
from hosts import Host, index_of
from perfetto import outline, query, read_slices
from reading import calls_in, report, tool
from rig import PROGRAMS, PYTHONS, Source, with_libraries
from sampling import every_python, pythons

NATIVE = PYTHONS["debian-3.9"]
with_probes = pythons("debian-3.9", "debian-3.15", "shared-3.9")
SERVER = """
    import sys, time
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)
    def handle(seconds):
        time.sleep(seconds)
    def burn(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end: sum(range(1000))
    print("ready", flush=True)
    for line in sys.stdin:
        print(eval(line), flush=True)
    """


def fib_calls(n):
    a, b = 1, 1
    for _ in range(n):
        a, b = b, a + b
    return 2 * a - 1


def sources_of(result):
    return [(p.get("first_probes"), p["probes"]) for p in result.summary["processes"]]


def serve(stack, python, *prefix, **options):
    process = stack.enter_context(target([*prefix, python.path, write("p.py", SERVER)], **options))
    assert answer(process) == "ready"
    return process


@with_probes
def test_a_busy_program_goes_to_the_bridge(python):
    result = trace_command([python.path, PROGRAMS / "fib.py", "27"])
    assert sources_of(result) == [("native", "bridge")]
    assert (
        "on native probes and then the bridge" in result.stderr and "warning" not in result.stderr
    )
    assert calls_in(report(result.trace)["rows"])["fib"] == fib_calls(27)
    assert result.summary["lost_events"] == 0


def fib_tree(n, depth):
    below = fib_tree(n - 1, depth + 1) + fib_tree(n - 2, depth + 1) if n > 1 else ""
    return "  " * depth + "fib\n" + below


@with_probes
def test_the_tree_stays_exact(python):
    path = write(
        "p.py",
        """
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        def rejected(): pass
        def main():
            while "bpftrace-py-bridge" not in open("/proc/self/maps").read():
                fib(12)
                for _ in range(3000): rejected()
                print(end=".")
            fib(12)
        main()
        """,
    )
    result = trace_command(
        [python.path, path], "-f", "module==p, not func==rejected, not func==<*>"
    )
    assert sources_of(result) == [("native", "bridge")]
    assert outline(result.slices) == "main\n" + fib_tree(12, 1) * (len(result.stdout) + 1)


@with_probes
def test_threads_coroutines_and_forks_are_counted_once(python):
    path = write(
        "p.py",
        """
        import asyncio, os, threading
        def leaf(): pass
        def numbers():
            for _ in range(50): leaf(); yield
        def work():
            for _ in range(400): list(numbers())
        async def inner():
            for _ in range(5): leaf(); await asyncio.sleep(0)
        async def request():
            for _ in range(20): await inner()
        async def main():
            await asyncio.gather(*[request() for _ in range(100)])
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads: thread.start()
        asyncio.run(main())
        for thread in threads: thread.join()
        if not os.fork():
            work()
            os._exit(0)
        os.wait()
        """,
    )
    result = trace_command([python.path, path], "-f", "module==p, not func==<*>")
    assert sources_of(result) == [("native", "bridge")] * 2
    assert calls_in(report(result.trace)["rows"]) == {
        "work": 4,
        "numbers": 4 * 400 * 51,
        "leaf": 4 * 400 * 50 + 100 * 20 * 5,
        "inner": 2000,
        "request": 100,
        "main": 1,
    }


@with_probes
def test_in_a_coroutine_s_step(python, stack):
    process = serve(stack, python)
    text = """
import asyncio
async def request():
    for _ in range(10):
        fib(14)
        await asyncio.sleep(0)
async def main():
    await asyncio.gather(*[request() for _ in range(30)])
"""
    ask(process, f"exec({text!r}, globals())")
    with attach("--pid", process.pid, "-f", "func==request or func==fib") as capture:
        ask(process, "asyncio.run(main())")
        result = capture.stop()
    assert sources_of(result) == [("native", "bridge")]
    assert calls_in(report(result.trace)["rows"]) == {"request": 30, "fib": 300 * fib_calls(14)}


@with_probes
def test_a_program_that_makes_few_calls_is_never_entered(python, stack):
    process = serve(stack, python)
    with attach("--pid", process.pid, "-f", "func==fib") as capture:
        for _ in range(20):
            ask(process, "fib(10), handle(0.02)")
        assert bridge_mappings(process.pid) == 0
        result = capture.stop()
    assert sources_of(result) == [(None, "native")]
    assert len(result.slices) == 20 * fib_calls(10)


def test_a_program_that_is_starved_of_cpu_is_handed_over_too(stack):
    """It shares one CPU with a loop that takes 98% of it."""
    cpu = max(os.sched_getaffinity(0))
    loop = ["taskset", "-c", cpu, "sh", "-c", 'while :; do :; done & exec "$@"', "sh"]
    process = serve(stack, NATIVE, *loop)
    with attach("--pid", process.pid, "--probes=passive", "--no-children") as capture:
        os.setpriority(os.PRIO_PROCESS, process.pid, 19)
        ask(process, "fib(22)")
        assert sources_of(capture.stop()) == [("native", "sample")]


def test_the_probes_are_disarmed_afterwards(stack):
    process = serve(stack, NATIVE)
    with attach("--pid", process.pid, "-f", "func==handle") as capture:
        wait_until(lambda: ask(process, "fib(22)") and semaphores(process.pid) == (0, 0))
        ask(process, "handle(0)")
        assert outline(capture.stop().slices) == "handle\n"


def test_it_stays_where_the_bridge_is_forbidden(stack):
    process = serve(stack, NATIVE, env={"PYTHON_DISABLE_REMOTE_DEBUG": "1"})
    with attach("--pid", process.pid, "-f", "func==fib") as capture:
        ask(process, "fib(23), handle(0.3)")
        result = capture.stop()
    assert sources_of(result) == [(None, "native")] and bridge_mappings(process.pid) == 0
    assert "PYTHON_DISABLE_REMOTE_DEBUG" in result.summary["processes"][0]["stayed_because"]
    assert "stayed on native probes, though they slowed it" in result.stderr
    assert calls_in(report(result.trace)["rows"]) == {"fib": fib_calls(23)}


def test_it_stays_once_it_has_suspended_greenlets(stack):
    process = serve(stack, NATIVE, env=with_libraries(Source(NATIVE, "")))
    with attach("--pid", process.pid, "-f", "func==handle") as capture:
        # The filter's first sight of greenlet's own code is what makes BPF look for switches.
        ask(process, "__import__('greenlet').greenlet(handle).switch(0)")
        ask(process, "fib(23), handle(0.3)")
        result = capture.stop()
    assert "suspended greenlets" in result.summary["processes"][0]["stayed_because"]


def test_it_starts_on_the_bridge_where_it_couldn_t_move_exactly():
    result = trace_command([NATIVE.path, "-c", "pass"], "-f", "duration>1us")
    assert sources_of(result) == [(None, "bridge")]


@pytest.mark.parametrize("probes", ["auto", "bridge"])
def test_a_refusal_of_the_bridge_names_the_sampler(probes, stack):
    process = serve(stack, PYTHONS["conda-3.13"], env={"PYTHON_DISABLE_REMOTE_DEBUG": "1"})
    assert "--probes sample" in tool("--pid", process.pid, "--probes", probes, status=1).message()
    with attach("--pid", process.pid, "--probes=sample", "-d", "100ms") as capture:
        assert capture.wait().summary["samples"]


@with_probes
def test_native_probes_are_disarmed_outside_a_window(python, stack):
    process = serve(stack, python)
    flags = ["--pid", process.pid, "--probes=native", "--start-stopped", "-f", "func==handle"]
    with attach(*flags) as capture:
        for times in 1, 2:
            wait_until(lambda: ask(process, "fib(22)") and semaphores(process.pid) == (0, 0))
            capture.switch(signal.SIGUSR1, b"start", times)
            ask(process, "handle(0)")
            capture.switch(signal.SIGUSR2, b"stop", times)
            ask(process, "handle(0)")
        assert outline(capture.stop().slices) == "handle\n" * 2


def test_a_script_arms_them_again(stack):
    process = serve(stack, NATIVE)
    flags = ["--pid", process.pid, "--probes=native", "--start-stopped", "-f", "func==handle"]
    with attach(*flags) as capture:
        wait_until(lambda: ask(process, "fib(22)") and semaphores(process.pid) == (0, 0))
        ask(process, "sys.audit('bpftrace_py.start')")
        wait_until(lambda: ask(process, "handle(0.3)") and semaphores(process.pid) == (1, 1))
        ask(process, "handle(0.3), handle(0)")
        result = capture.stop()
    assert result.slices[-1].function == "handle" and result.named("gap") == ["starting"]


def test_passive_enters_nothing_and_shows_every_python(stack):
    cgroup = stack.enter_context(own_cgroup())
    names = ["debian-3.9", "debian-3.15", "conda-3.8", "system", "conda-3.14t"]
    busy, *others = [serve(stack, PYTHONS[name], *joining(cgroup)) for name in names]
    with attach("--cgroup", cgroup) as capture:
        wait_until(lambda: ask(busy, "fib(20)") and semaphores(busy.pid) == (0, 0))
        for process in busy, *others:
            ask(process, "burn(0.2)")
            assert bridge_mappings(process.pid) == 0
        result = capture.stop()
    assert "warning" not in result.stderr
    found = {
        p["pid"]: source
        for p, source in zip(result.summary["processes"], sources_of(result), strict=True)
    }
    expected = [("native", "sample"), (None, "native"), *[(None, "sample")] * 3]
    assert [found[process.pid] for process in (busy, *others)] == expected
    burns = {s.pid: s.category for s in read_slices(result.trace) if s.function == "burn"}
    assert [burns[p.pid] for p in (busy, *others)] == ["sample", "user", *["sample"] * 3]
    rows = [row for row in report(result.trace)["rows"] if row["name"] == "burn"]
    assert sorted(("calls" in row, "samples" in row) for row in rows) == [
        (False, True),
        (True, False),
    ]


def test_all_finds_pythons_that_start_later(stack):
    init = stack.enter_context(namespace())
    with attach("--all", inside=init) as capture:
        process = serve(stack, PYTHONS["conda-3.12"], *within(init))
        ask(process, "burn(0.5)")
        result = capture.stop()
    assert sources_of(result) == [(None, "sample")]
    assert "burn" in {s.function for s in read_slices(result.trace)}


@pytest.mark.parametrize("slow", ["handle", "burn"])
def test_a_trigger_fires_on_samples(slow, stack):
    process = serve(stack, PYTHONS["conda-3.13"])
    flags = ["--probes=passive", "--trigger", f"func=={slow} && duration>500ms", "--cooldown=1ms"]
    with attach("--pid", process.pid, *flags, "--last=100ms") as capture:
        for seconds in [0.01] * 60 + [0.6] + [0.01] * 60 + [0.6]:
            ask(process, f"{slow}({seconds})")
        ask(process, "time.sleep(0.5)")
        result = capture.stop()
    assert result.summary["triggers"] == 2
    longest = Counter()
    for name in result.summary["files"]:
        for s in read_slices(name):
            longest[s.ts] = max(longest[s.ts], s.dur * (s.function == slow and not s.cut))
    assert [dur for dur in longest.values() if dur > 0.5e9] == [pytest.approx(0.6e9, abs=0.1e9)] * 2
    [[row]] = query(result.summary["files"][0], "select count(*) as n from perf_sample")
    assert slow == "handle" or row["n"] > 5


AWAITS = """
import asyncio
async def query(seconds):
    await asyncio.sleep(seconds)
async def request(seconds):
    for _ in range(20):
        await query(seconds / 20)
        fib(10)
async def connection(count, slow):
    for number in range(count):
        await asyncio.create_task(request(0.8 if number in slow else 0.02))
async def main():
    await asyncio.sleep(0.7)
    await asyncio.gather(*[connection(20, [3] if n < 3 else []) for n in range(10)])
    await asyncio.sleep(0.3)
"""


@every_python
def test_a_trigger_on_samples_sees_a_coroutine_s_awaits(python, stack):
    process = serve(stack, python)
    ask(process, f"exec({AWAITS!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>700ms", "--last=100ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "asyncio.run(main())")
        result = capture.stop()
    assert result.summary["triggers"] == 3
    slow, inside = query(
        result.summary["files"][-2],
        "select dur from slice where name glob 'request *' and dur > 0.5e9",
        """select distinct s.name, t.name as track from slice s join track t on t.id = s.track_id
        join slice p on p.id = s.parent_id where p.dur > 0.5e9 and p.name glob 'request *'""",
    )
    assert [row["dur"] for row in slow] == [pytest.approx(0.9e9, abs=0.15e9)] * 3
    assert {"name": "query (<string>)", "track": "sampled tasks"} in inside
    [row] = [r for r in report(result.summary["files"][-2])["rows"] if r["name"] == "request"]
    assert row["total_ns"] >= row["await_ns"] > 3 * 0.7e9 > 10 * row["self_ns"]


@every_python
def test_a_call_that_ends_as_it_is_read_gets_its_own_module(python, stack):
    """Its frame's memory may be another package's frame by the time that it is named."""
    handler = "async def {}_{}(): await asyncio.sleep(0)\n"
    for package in "left", "right":
        Path(package).mkdir()
        write(f"{package}/__init__.py", "")
        handlers = "".join(handler.format(package, number) for number in range(500))
        write(f"{package}/views.py", "import asyncio\n" + handlers)
    script = """
        import asyncio, random, left.views, right.views
        named = {**vars(left.views), **vars(right.views)}
        handlers = [named[name] for name in named if name.startswith(("left_", "right_"))]
        async def connection(end):
            while time.monotonic() < end:
                await random.choice(handlers)()
        async def main():
            await asyncio.gather(*[connection(time.monotonic() + 1.5) for _ in range(8)])
        """
    process = serve(stack, python)
    ask(process, f"exec({tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==main && duration>1s", "--last=5s"]
    flags += ["--trigger", "func==connection && duration>1m"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "asyncio.run(main())")
        rows = report(capture.stop().summary["files"][0], "-n", "2000")["rows"]
    found = [row for row in rows if row["name"].startswith(("left_", "right_"))]
    assert len(found) > 20
    assert {(row["name"].partition("_")[0], row["module"]) for row in found} == {
        ("left", "left.views"),
        ("right", "right.views"),
    }


def test_too_many_tasks_give_a_warning(stack):
    process = serve(stack, PYTHONS["conda-3.13"])
    # A process that hasn't run needs no scan, so one task keeps waking.
    crowd = "async def crowd(): await asyncio.gather(request(2), *map(query, [2] * 20000))"
    ask(process, f"exec({AWAITS + crowd!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>300ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "asyncio.run(crowd())")
        assert "--probes auto" in capture.stop().summary["warnings"]["too_many_awaits"]


@pythons("system", "conda-3.13")
def test_so_do_idle_tasks_that_are_too_many_to_read_even_once(python, stack):
    process = serve(stack, python)
    script = """
        import types
        @types.coroutine
        def suspend():
            yield
        async def nest(depth):
            await (nest(depth - 1) if depth else suspend())
        # They share a chain of awaits, which is slow to read and takes little memory.
        chain = nest(500)
        chain.send(None)
        class Task:
            def __init__(self):
                self._coro = chain
        tasks = [Task() for _ in range(40000)]
        for task in tasks:
            asyncio._register_task(task)
        """
    ask(process, f"exec({AWAITS + tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>1m"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "time.sleep(2)")
        assert "too many" in capture.stop().summary["warnings"]["too_many_awaits"]


def test_so_does_a_recorder_that_is_held_up_during_a_slow_call(stack):
    process = serve(stack, PYTHONS["conda-3.13"])
    script = """
        import os, signal
        async def hold_up(recorder):
            await asyncio.sleep(1)
            slow = asyncio.create_task(request(1.2))
            for number in signal.SIGSTOP, signal.SIGCONT:
                await asyncio.sleep(0.4)
                os.kill(recorder, number)
            await slow
        """
    ask(process, f"exec({AWAITS + tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>1s"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, f"asyncio.run(hold_up({recorder_of(capture.process.pid)}))")
        assert "held up" in capture.stop().summary["warnings"]["too_many_awaits"]


GREENLETS = """
import gevent
def request(seconds):
    for _ in range(20):
        gevent.sleep(seconds / 20)
        [[] for _ in range(200)]
def connection(count, slow):
    for number in range(count):
        ended.append(gevent.spawn(request, 0.8 if number in slow else 0.02))
        ended[-1].join()
def main():
    gevent.sleep(0.7)
    gevent.joinall([gevent.spawn(connection, 20, [3] if n < 3 else []) for n in range(10)])
    gevent.sleep(1)
ended = []
"""
TRIO = """
import trio
async def request(seconds):
    for _ in range(20):
        await trio.sleep(seconds / 20)
async def connection(count, slow):
    for number in range(count):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, 0.8 if number in slow else 0.02)
async def serve():
    await trio.sleep(0.7)
    async with trio.open_nursery() as nursery:
        for n in range(10):
            nursery.start_soon(connection, 20, [3] if n < 3 else [])
    await trio.sleep(0.3)
def main():
    trio.run(serve)
"""


@pythons("conda-3.9", "system", "conda-3.13", "debian-3.13")
@pytest.mark.parametrize("script", [GREENLETS, TRIO], ids=["gevent", "trio"])
def test_a_trigger_on_samples_follows_other_schedulers(python, script, stack):
    process = serve(stack, python, env=with_libraries(Source(python, "")))
    ask(process, f"exec({script!r}, globals())")
    flags = ["--probes=passive", "--trigger", "func==request && duration>700ms", "--last=100ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "main()")
        result = capture.stop()
    assert result.summary["triggers"] == 3, result.stderr


@pythons("system", "conda-3.13")
def test_an_old_greenlet_is_found_in_a_heap_that_takes_several_searches(python, stack):
    process = serve(stack, python, env=with_libraries(Source(python, "")))
    script = """
        import gc, gevent, gevent.event
        def request():
            gevent.sleep(4)
        def connection():
            asked.wait()
            request()
        gc.disable()  # so that the objects stay in this order
        before = [[] for _ in range(1_000_000)]
        asked, greenlet = gevent.event.Event(), gevent.spawn(connection)
        gevent.sleep(0.01)
        after = [[] for _ in range(10_000)]
        """
    ask(process, f"exec({tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>2s", "--last=100ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "gevent.sleep(4), asked.set(), greenlet.join(), gevent.sleep(0.2)")
        assert capture.stop().summary["triggers"] == 1


@pythons("conda-3.9", "system", "conda-3.13")
def test_a_suspended_call_stays_whole_while_garbage_is_collected(python, stack):
    process = serve(stack, python, env=with_libraries(Source(python, "")))
    script = """
        import gc, trio
        async def request(collected):
            await collected.wait()
        async def main():
            collected = trio.Event()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(request, collected)
                await trio.sleep(0.7)
                objects, end = [[] for _ in range(300_000)], time.monotonic() + 2
                while time.monotonic() < end: gc.collect()
                collected.set()
            await trio.sleep(0.3)
        """
    ask(process, f"exec({tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>2s", "--last=100ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "time.sleep(1), trio.run(main)")
        assert capture.stop().summary["triggers"] == 1


def test_a_call_that_blocks_its_loop_triggers_once(stack):
    process = serve(stack, PYTHONS["conda-3.13"])
    script = """
        import asyncio
        async def request(before):
            if before: await asyncio.sleep(before)
            time.sleep(0.6)
        async def main():
            for before in 0.1, 0:
                await asyncio.sleep(0.5)
                await request(before)
            await asyncio.sleep(0.3)
        """
    ask(process, f"exec({tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==request && duration>500ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "asyncio.run(main())")
        assert capture.stop().summary["triggers"] == 2


@pythons("conda-3.8", "system", "conda-3.14t")
def test_calls_back_to_back_are_not_one_slow_call(python, stack):
    process = serve(stack, python)
    script = """
        def main():
            for seconds in [n / 1e6 + 0.03 for n in range(30)] + [0.6]: handle(seconds)
            time.sleep(0.1)
            for seconds in [n / 1e6 + 0.03 for n in range(30)]: handle(seconds)
        """
    ask(process, f"exec({tree(script)!r}, globals())")
    flags = ["--probes=sample", "--trigger", "func==handle && duration>500ms"]
    with attach("--pid", process.pid, *flags) as capture:
        ask(process, "main()")
        assert capture.stop().summary["triggers"] == 1


def test_a_rule_samples_by_default(stack):
    host = Host(stack)
    host.configure("[rule slow]\nall = yes\ntrigger = func==handle && duration>200ms\n")
    process = serve(stack, PYTHONS["conda-3.13"], *host.inside)
    host.start()
    host.wait_for_processes("slow", 1)
    ask(process, "handle(0.3)")
    [trace] = wait_until(host.traces)
    wait_until(Path(f"{trace}.index.json").exists)
    index = index_of(trace)
    assert (index["trigger"]["name"], index["calls"]) == ("handle", 0)
    assert index["samples"] == report(trace)["samples"] > 29
    assert wait_until(lambda: host.rule("slow")["samples"]) >= index["samples"]


@pytest.mark.matrix
@pytest.mark.parametrize("server", ["fastapi", "uwsgi"])
def test_a_passive_trigger_catches_a_server_s_slow_requests(server):
    delays = [slow_requests.SLOW * (number % 250 == 125) for number in range(1000)]
    trigger = f"--trigger {slow_requests.HANDLER},duration>500ms --last 10ms"
    source = Source(PYTHONS["conda-3.13"], "passive")
    result, own = slow_requests.record(server, source, delays, "flight", trigger)
    # A starved machine can make others slow too.
    certain, possible = (sum(ns > limit for ns in own.values()) for limit in (0.9e9, 0.25e9))
    assert 4 <= certain <= result.summary["triggers"] <= possible, result.stderr
