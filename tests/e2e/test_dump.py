"""bpftrace-py dump"""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

from attaching import answer, bridge_mappings, status, target, threads
from harness import children, run, stat_fields, wait_until, write
from reading import tool
from rig import PROGRAMS, PYTHONS, TRACER, UNSUPPORTED, Source, with_libraries
from sampling import every_python, marked_lines, pythons
from test_containers import ANOTHER_USER
from test_samples import CALLERS

STUCK = PROGRAMS / "stuck.py"
PYTHON = PYTHONS["conda-3.13"]


def dump(pid, *flags):
    result = run([TRACER, "dump", "--json", "--pid", pid, *flags])
    assert result.stderr == ""
    return json.loads(result.stdout)["processes"]


def switches(pid):
    return [status(tid)["voluntary_ctxt_switches"] for tid in threads(pid)]


def is_at_rest(pid):
    """A thread that waits for the GIL does so with a timeout, which this outlasts."""
    before = switches(pid)
    run(["sleep", "0.05"])
    return all(stat_fields(tid)[0] == "S" for tid in threads(pid)) and switches(pid) == before


@contextlib.contextmanager
def resting(*words, **options):
    with target(words, **options) as process:
        assert answer(process) == "ready"
        wait_until(lambda: is_at_rest(process.pid))
        yield process.pid


def own_frames(holder, name="stuck"):
    return [(f["name"], f["line"]) for f in holder["frames"] if f["module"] == name]


def by_name(items):
    return {item["name"]: item for item in items}


def check_stuck(process, stopped=False):
    marks, found = marked_lines(STUCK), by_name(process["threads"])
    states = {"forwards": "lock", "backwards": "lock", "bystander": "lock"}
    states |= {"sleeps": "sleep", "receives": "network", "reads": "pipe"}
    assert found.keys() == {"MainThread", *states}
    for name, state in states.items():
        assert own_frames(found[name]) == [(name, marks[name])]
        assert found[name]["frames"][0]["source"].endswith(f"# {name}")
        assert (found[name]["state"], found[name]["holds_gil"]) == (
            "stopped" if stopped else state,
            False,
        )
    tids = {name: thread["tid"] for name, thread in found.items()}
    assert {name: t["waits_for"] for name, t in found.items() if "waits_for" in t} == {
        "forwards": tids["backwards"],
        "backwards": tids["forwards"],
        "bystander": tids["forwards"],
    }
    assert process["deadlocks"] == [sorted([tids["forwards"], tids["backwards"]])]

    chains = {"Task-1": ["main"], "Task-4": ["leaf"], "named": ["leaf", "rows", "request"]}
    tasks = sorted(own_frames(task) for task in process["tasks"])
    assert tasks == sorted([(name, marks[name]) for name in chain] for chain in chains.values())
    assert by_name(process["tasks"]).keys() - {"Task-3", "Task-4"} == {"Task-1", "named"}
    innermost = by_name(process["tasks"])["named"]["frames"][0]
    assert (innermost["name"], innermost["module"]) == ("Event.wait", "asyncio.locks")


@every_python
def test_threads_tasks_and_a_deadlock(python):
    with resting(python.path, STUCK) as pid:
        before = switches(pid)
        [process] = dump(pid)
        assert switches(pid) == before and bridge_mappings(pid) == 0
    assert process["pid"] == pid and process["python"].startswith(f"3.{python.minor}.")
    check_stuck(process)
    assert all("locals" not in f for thread in process["threads"] for f in thread["frames"])


@every_python
def test_values(python):
    with resting(python.path, STUCK) as pid:
        frame = by_name(dump(pid, "--values")[0]["threads"])["sleeps"]["frames"][0]
    arguments, others = (
        {v["name"]: v["value"] for v in frame[key]} for key in ("arguments", "locals")
    )
    assert arguments == {
        "count": "3",
        "text": "'é\\n€\\''",
        "shared": "'cell'",
        "rest": "(4,)",
        "named": "{'more': 1}",
    }
    assert others == {
        "closure": "<function>",
        "reals": "[0.1, -2.0, 1e+16, 1.5e-07, inf, (1-2j), 2.5j]",
        "edges": "(-9223372036854775808, <int>, True, False, None, b'\\x00\\'\\xff', (1,))",
        "deep": "{'a': [[[...]]], 2: {}}",
        "long": "'" + "x" * 119 + "...'",
        "secret": "<Secret>",
    }


def test_the_text_names_the_cycle():
    with resting(PYTHON.path, STUCK) as pid:
        tids = {name: t["tid"] for name, t in by_name(dump(pid)[0]["threads"]).items()}
        text = tool("dump", "--pid", pid).stdout
    one, two = tids["forwards"], tids["backwards"]
    assert (
        f'deadlock: thread {one} "forwards" waits for thread {two} "backwards", which waits for thread {one}\n'
        in text
    )
    assert (
        f'thread {one} "forwards": lock (futex), for an RLock that thread {two} holds\n'
        f"  forwards (stuck)  {STUCK}:{marked_lines(STUCK)['forwards']}\n"
        "      with second:  # forwards\n"
    ) in text


def test_a_stopped_process():
    with resting(PYTHON.path, STUCK) as pid:
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: all(stat_fields(tid)[0] == "T" for tid in threads(pid)))
        check_stuck(dump(pid)[0], stopped=True)


def test_a_process_under_a_debugger():
    with target(["strace", "-fo", "/dev/null", PYTHON.path, STUCK]) as strace:
        assert answer(strace) == "ready"
        [pid] = children(strace.pid)
        wait_until(lambda: is_at_rest(pid))
        check_stuck(dump(strace.pid)[0])


def test_descendants():
    with resting("sh", "-c", '"$@"; :', "sh", PYTHON.path, "-W", "ignore", STUCK, "fork") as shell:
        [parent] = children(shell)
        [child] = children(parent)
        wait_until(lambda: is_at_rest(child))
        found = dump(shell)
        assert [p["pid"] for p in dump(parent, "--no-children")] == [parent]
    assert [p["pid"] for p in found] == [parent, child]
    assert [name for name, _ in own_frames(found[1]["threads"][0])] == ["reads", "<module>"]


def test_it_needs_only_the_right_to_read_memory():
    tracer, script = (shutil.copy(path, Path.cwd()) for path in (TRACER, STUCK))
    with resting(*ANOTHER_USER, PYTHON.path, script) as pid:
        words = [*ANOTHER_USER, tracer, "dump", "--json", "--pid", pid]
        check_stuck(json.loads(run(words).stdout)["processes"][0])
        [process] = json.loads(run([*words, "--native"]).stdout)["processes"]
        frames = by_name(process["threads"])["reads"]["frames"]
        assert [f["name"] for f in frames if f["module"] in ("libc.so.6", "stuck")][-2:] == [
            "read",
            "reads",
        ]
    with resting(PYTHON.path, script) as pid:
        assert "Use sudo" in run([*ANOTHER_USER, tracer, "dump", "--pid", pid], status=1).message()


def test_a_file_that_the_process_may_not_read_isn_t_shown():
    write("private.py", "password = 'hunter2'\n").chmod(0o600)
    code = "import os; exec(compile('print(\"ready\", flush=True); os.read(0, 1)', os.path.abspath('private.py'), 'exec'))"
    with resting(*ANOTHER_USER, PYTHON.path, "-c", code) as pid:
        text = tool("dump", "--pid", pid).stdout
    assert "private.py:1" in text and "hunter2" not in text


def test_names_stay_text():
    code = """if True:
        import os, threading
        threading.current_thread().name = "\\x1b[2J\\nthread 1"
        def f(value): print("ready", flush=True); os.read(0, 1)
        f.__code__ = f.__code__.replace(co_qualname="\\x9b\\x07")
        f("\\x1b")"""
    with resting(PYTHON.path, "-c", code) as pid:
        for flags in [], ["--json"]:
            text = tool("dump", "--values", "--pid", pid, *flags).stdout
            assert not set(text) & set("\x1b\x9b\x07") and '\nthread 1"' not in text


@pythons("conda-3.9", "conda-3.11", "conda-3.13", "debian-3.13")
def test_greenlets(python):
    path = write(
        "green.py",
        """
        import gevent, gevent.event
        def query(event):
            event.wait()  # query
        def handle(event):
            query(event)  # handle
        event = gevent.event.Event()
        for _ in range(3):
            gevent.spawn(handle, event)
        gevent.spawn(int)
        gevent.sleep(0.01)
        print("ready", flush=True)
        gevent.sleep(1000)  # main
        """,
    )
    with resting(python.path, path, env=with_libraries(Source(python, ""))) as pid:
        [process] = dump(pid)
    marks = marked_lines(path)
    handler = [("query", marks["query"]), ("handle", marks["handle"])]
    assert sorted(own_frames(task, "green") for task in process["tasks"]) == [
        [("<module>", marks["main"])],
        *[handler] * 3,
    ]
    assert {task["kind"] for task in process["tasks"]} == {"greenlet"}


@pythons(*(name for name in PYTHONS if not name.endswith("t")))
def test_the_collector_s_lists_are_found_wherever_there_is_a_gil(python):
    """They are searched once a module of this name is loaded."""
    script = "import sys; sys.modules['greenlet'] = sys; print('ready', flush=True); input()"
    with resting(python.path, write("p.py", script)) as pid:
        [process] = dump(pid)
    assert process["incomplete"] is False


@pythons("conda-3.9", "conda-3.11", "conda-3.13")
def test_uvloop(python):
    path = write(
        "loop.py",
        """
        import asyncio, uvloop
        async def main():
            print("ready", flush=True)
            await asyncio.sleep(1000)
        uvloop.run(main())
        """,
    )
    with resting(python.path, path, env=with_libraries(Source(python, ""))) as pid:
        [task] = dump(pid)[0]["tasks"]
    assert own_frames(task, "loop") == [("main", 4)]


@every_python
def test_a_busy_thread_in_c(python):
    run(["g++", "-O2", "-fPIC", "-shared", PROGRAMS / "layers.cpp", "-o", "layers.so"])
    path = write(
        "busy.py",
        """
        import ctypes
        def main():
            spins = ctypes.PyDLL("./layers.so").spins
            print("ready", flush=True)
            spins(ctypes.c_long(1 << 60))
        main()
        """,
    )
    with target([python.path, path]) as process:
        answer(process)

        def thread_if_spinning():
            [thread] = dump(process.pid, "--native")[0]["threads"]
            return thread["frames"][0]["name"] == "engine::spin" and thread

        wait_until(thread_if_spinning)
        thread = wait_until(thread_if_spinning)  # the first dump may have begun before it spun
    names = [frame["name"] for frame in thread["frames"]]
    assert names[:3] + names[-2:] == ["engine::spin", "hidden_helper", "spins", "main", "<module>"]
    assert (thread["state"], thread["holds_gil"]) == ("running", not python.name.endswith("t"))


@pythons("conda-3.9", "conda-3.11", "conda-3.14")
def test_a_thread_that_never_rests_gives_no_false_frame(python):
    with target([python.path, PROGRAMS / "restless.py", "100"]) as process:
        answer(process)
        wait_until(
            lambda: (
                "main" in [f["name"] for p in dump(process.pid) for f in p["threads"][0]["frames"]]
            )
        )
        outermost = []
        for _ in range(30):
            frames = dump(process.pid)[0]["threads"][0]["frames"]
            names = [
                f["name"].rpartition(".")[2] for f in reversed(frames) if f["category"] != "gap"
            ]
            assert names[:1] in ([], ["<module>"])
            assert [CALLERS[name] for name in names[1:]] == names[:-1]
            outermost.append(names[:2])
    # It can be preempted while its frames aren't linked.
    assert outermost.count(["<module>", "main"]) > 25


def test_what_can_t_be_dumped():
    assert "dump --pid 1234" in tool("dump", status=2).message()
    with target(["cat"]) as process:
        assert "runs no Python" in tool("dump", "--pid", process.pid, status=1).message()
    assert "no such process" in tool("dump", "--pid", process.pid, status=1).message()
    with resting(PYTHON.path, STUCK) as pid:
        assert f"thread of pid {pid}" in tool("dump", "--pid", threads(pid)[1], status=1).message()
    with resting(UNSUPPORTED.path, "-uc", "print('ready'); input()") as pid:
        assert "3.8 to 3.15" in tool("dump", "--pid", pid, status=1).message()


def test_a_word_that_only_looks_like_a_dict_is_not_read_as_one():
    """On 3.11, the search for sys.modules meets one at a quarter of the random load addresses."""

    def reads():
        """Ours include those of the children that have ended."""
        return int(Path("/proc/self/io").read_text().split("syscr:")[1].split()[0])

    program = "import asyncio; print(flush=True); input()"
    for _ in range(20):
        with target([PYTHONS["conda-3.11"].path, "-c", program]) as process:
            answer(process)
            before = reads()
            dump(process.pid)
            assert reads() - before < 10_000
