"""--pid: where a process may be when we come, what the trace shows of it, and how a capture ends."""

import os
import signal
import textwrap
import time
from collections import Counter
from pathlib import Path

import pytest
from attaching import (
    Capture,
    answer,
    answering,
    ask,
    attach,
    breakpoints,
    bridge_mappings,
    semaphores,
    status,
    target,
    threads,
)
from harness import OWN_CODE, children, run, source_flags, stat_fields, tree, wait_until, write
from perfetto import group, outline, outlines
from rig import PROGRAMS, PYTHONS, both_sources, each_mechanism, every_source, sources
from scenes import PRELUDE

SERVING = "<module> [cut both]\n  serve [cut both]\n"


def attach_to(source, pid, *flags, filter=OWN_CODE, folder=None):
    return attach("--pid", pid, *source_flags(source, filter), *flags, folder=folder)


def work(count, depth=2):
    return "  " * depth + "work\n" + ("  " * depth + "  leaf\n") * count


def wait_until_asleep(pid):
    wait_until(lambda: all(stat_fields(tid)[0] == "S" for tid in threads(pid)))


def cpu_ticks(pid):
    return int(stat_fields(pid)[11])


def blocked_tree(way):
    return f"<module> [cut start]\n  main [cut start]\n    {way} [cut start]\n" + "    leaf\n" * 3


BY_INPUT = ["read", "read_with_the_gil", "epoll_wait", "epoll_wait_for_a_time"]
BY_SIGNAL = ["poll", "nanosleep", "recv_with_a_timeout", "lock", "spin", "compute"]


@sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
@pytest.mark.parametrize("way", [*BY_INPUT, *BY_SIGNAL, "sleep"])
def test_a_waiting_or_busy_main_thread_goes_on_undisturbed(source, way):
    if way == "compute":
        flags = ["-O2", "-march=native", "-shared", "-fPIC"]
        run(["gcc", *flags, PROGRAMS / "computes.c", "-lm", "-o", "computes.so"])
    with target([source.python.path, PROGRAMS / "blocked.py", way]) as process:
        assert answer(process) == "ready"
        if way in ("spin", "compute"):
            before = cpu_ticks(process.pid)
            wait_until(lambda: cpu_ticks(process.pid) > before + 5)
        else:
            wait_until_asleep(process.pid)
        with attach_to(source, process.pid, "-f", "not func==*<lambda>") as capture:
            if way in BY_INPUT:
                print(file=process.stdin, flush=True)
            elif way in BY_SIGNAL:
                process.send_signal(signal.SIGUSR1)
            assert answer(process) == "undisturbed"
            result = capture.wait()
        assert process.wait() == 0
    assert outline(result.slices) == blocked_tree(way)


STANDING = [
    "plain|  wait",
    "in_a_generator|  numbers|    wait",
    "in_a_constructor|  __init__|    wait",
    "before_an_exception|  fails|    wait",
    "under_the_library|  wait",
]


def cut(lines, edge):
    return "".join(f"{line} [cut {edge}]\n" for line in lines.split("|"))


def start_standing(process):
    assert answer(process) == "ready"
    time.sleep(0.05)  # a thread that waits for the GIL is asleep too
    wait_until_asleep(process.pid)


@every_source
def test_running_calls_show_on_idle_and_on_waking_threads(source):
    main = cut("<module>|  main", "both")
    with target([source.python.path, PROGRAMS / "stands.py"]) as process:
        start_standing(process)
        idle = attach_to(source, process.pid, folder="idle").stop()
        with attach_to(source, process.pid) as capture:
            for _ in STANDING:
                assert ask(process) == "done"
            result = capture.stop()

    assert outlines(idle.slices) == Counter([main, *(cut(lines, "both") for lines in STANDING)])
    after = ["  leaf\n", "  leaf\n  numbers\n", "  leaf\n", "  leaf\n", "  leaf\n"]
    assert outlines(result.slices) == Counter(
        [main, *(cut(lines, "start") + rest for lines, rest in zip(STANDING, after, strict=True))]
    )
    # Read from outside, a function is named just as it is from within.
    places = [{(s.name, s.category, s.file, s.line) for s in r.slices} for r in (idle, result)]
    assert places[0] < places[1]


@each_mechanism
def test_running_calls_obey_the_filter(source):
    with target([source.python.path, PROGRAMS / "stands.py"]) as process:
        start_standing(process)
        filter = f"{OWN_CODE}, not func==in_a_*, not func==<module>, depth<=1"
        with attach_to(source, process.pid, filter=filter) as capture:
            assert [ask(process), ask(process)] == ["done", "done"]
            result = capture.stop()
    assert outlines(result.slices) == Counter(
        [
            "main [cut both]\n",
            "plain [cut start]\n",
            "numbers [cut start]\nleaf\nnumbers\n",
            "__init__ [cut both]\n",
            "before_an_exception [cut both]\n",
            "under_the_library [cut both]\n",
        ]
    )


@each_mechanism
def test_a_running_call_ends_though_no_other_follows(source):
    script = write(
        "x.py",
        """
        import os
        def inner():
            os.write(1, b"ready\\n")
            os.read(0, 1)
        inner()
        os.write(1, b"returned\\n")
        os.read(0, 1)
        """,
    )
    with target([source.python.path, script]) as process:
        answer(process)
        with attach_to(source, process.pid) as capture:
            ask(process)
            time.sleep(0.8)  # before its first call, the bridge finds returns only by looking
            result = capture.stop()
    assert outline(result.slices) == "<module> [cut both]\n  inner [cut start]\n"


@each_mechanism
def test_new_threads_and_forks_are_followed(source):
    with answering(source.python.path) as process, attach_to(source, process.pid) as capture:
        for request in "call 1", "thread 2", "fork 3":
            ask(process, request)
        result = capture.stop()
    assert outlines(result.slices) == Counter([SERVING + work(1), work(2, 0), SERVING + work(3)])
    assert [p["probes"] for p in result.summary["processes"]] == [source.probes] * 2


FAMILY = """
    import os, subprocess, sys
    def leaf():
        pass
    def serve():
        while os.read(0, 1):
            leaf()
            subprocess.run(["sh", "-c", '"$0" later.py', sys.executable], check=True)
            os.write(1, b"done\\n")
    present = subprocess.Popen(["sh", "-c", '"$0" "$1"; :', sys.executable, sys.argv[1]], stdin=-1)
    serve()
    """


@both_sources
@pytest.mark.parametrize("flags", [[], ["--no-children"]])
def test_present_and_future_descendants(source, flags):
    write("later.py", "def later(): pass\nlater()")
    words = [source.python.path, write("family.py", FAMILY), PROGRAMS / "answers.py"]
    with target(words) as process:
        assert answer(process) == "ready"
        wait_until_asleep(process.pid)
        with attach_to(source, process.pid, *flags) as capture:
            ask(process)
            result = capture.stop()
    trees = Counter(map(outline, group(result.slices, "pid").values()))
    assert trees.pop(SERVING + "    leaf\n") == 1
    if flags:
        assert trees == {}
        return
    assert trees.pop(SERVING) == 1
    # On a busy machine the keeper may come too late for the hold, and this one is then too brief.
    assert trees in ({"<module>\n  later\n": 1}, {})


@each_mechanism
def test_without_children_a_fork_is_unhooked(source):
    script = write(
        "x.py",
        """
        import os, sys
        def leaf():
            pass
        os.write(1, b"ready\\n")
        os.read(0, 1)
        leaf()
        if not os.fork():
            leaf()
            tool = sys.monitoring.get_tool(4) if hasattr(sys, "monitoring") else None
            os.write(1, f"{tool}\\n".encode())
        os.read(0, 1)
        """,
    )
    with target([source.python.path, script]) as process:
        answer(process)
        with attach_to(source, process.pid, "--no-children") as capture:
            assert ask(process) == "None"
            if source.probes == "native":
                assert semaphores(process.pid) == (1, 1)
                [child] = children(process.pid)
                if source.python.minor >= 15:
                    assert semaphores(child) == (0, 0)
                else:  # the kernel takes out each copy of the two guards at its first hit
                    assert breakpoints(child) <= breakpoints(process.pid) - 2
            result = capture.stop()
    assert outlines(result.slices) == {"<module> [cut both]\n  leaf\n": 1}


def test_several_pids_end_with_the_last():
    with (
        answering(PYTHONS["debian-3.9"].path) as first,
        answering(PYTHONS["conda-3.12"].path) as second,
        attach("--pid", f"{first.pid},{second.pid}", "--pid", first.pid, "-f", OWN_CODE) as capture,
    ):
        for count, process in enumerate([first, second], 1):
            ask(process, f"call {count}")
            process.stdin.close()
            assert process.wait() == 0
            if process is first:
                time.sleep(0.6)
                assert capture.process.poll() is None
        result = capture.wait()
    served = SERVING.replace("both", "start")
    assert outlines(result.slices) == Counter([served + work(1), served + work(2)])
    probes = {p["pid"]: p["probes"] for p in result.summary["processes"]}
    assert probes == {first.pid: "native", second.pid: "bridge"}


@both_sources
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "duration"])
def test_each_ending_writes_a_whole_file(source, ending):
    flags = ["--duration", "700ms"] if ending == "duration" else []
    with answering(source.python.path) as process:
        with attach_to(source, process.pid, *flags) as capture:
            ask(process, "call 2000")
            result = capture.wait() if flags else capture.stop(ending)
        assert ask(process, "call 1") == "done"
    assert outline(result.slices) == SERVING + work(2000)
    assert not flags or result.summary["duration_ns"] >= 700e6


def test_a_process_that_has_only_just_been_started():
    python = PYTHONS["conda-3.13"].path
    words = ["sh", "-c", 'sleep 0.1; exec "$@"', "sh", python, PROGRAMS / "answers.py"]
    with target(words) as process, attach("--pid", process.pid, "-f", "func==leaf") as capture:
        answer(process)
        ask(process, "call 3")
        assert outline(capture.stop().slices) == "leaf\n" * 3


@each_mechanism
def test_captures_at_once_are_each_right(source):
    with answering(source.python.path) as process:

        def start(name, filter):
            flags = source_flags(source, filter)
            return Capture("--pid", process.pid, *flags, folder=name)

        with start("works", "func==work") as works, start("all", OWN_CODE) as everything:
            works.wait_until_recording()
            everything.wait_until_recording()
            ask(process, "call 1")
            everything = everything.stop()
            ask(process, "call 2")  # on 3.12 and later, this disables leaf
            with start("leaves", "func==leaf") as leaves:
                leaves.wait_until_recording()
                ask(process, "call 3")
                works = works.stop()
                ask(process, "call 4")
                leaves = leaves.stop()
    assert outline(everything.slices) == SERVING + work(1)
    assert outline(works.slices) == "work\n" * 3
    assert outline(leaves.slices) == "leaf\n" * 7


def test_native_probes_and_the_bridge_at_once():
    with answering(PYTHONS["debian-3.9"].path) as process:
        flags = ["--pid", process.pid, "-f", OWN_CODE, "--probes"]
        with attach(*flags, "native", folder="a") as a, attach(*flags, "bridge", folder="b") as b:
            ask(process, "call 2")
            assert outline(a.stop().slices) == outline(b.stop().slices) == SERVING + work(2)


@sources("conda-3.9-bridge", "conda-3.13-bridge")
def test_a_later_capture_reuses_the_bridge_that_a_launch_left(source):
    command = ["--", source.python.path, PROGRAMS / "answers.py"]
    with Capture(*source_flags(source, "func==work"), "-d", "2s", *command) as launch:
        answer(launch.process)
        pid = next(c for c in children(launch.process.pid) if status(c)["Name"] == "python")
        wait_until(lambda: Path("summary.json").stat().st_size)
        before = bridge_mappings(pid), os.listdir(f"/proc/{pid}/fd"), threads(pid)
        with attach_to(source, pid, folder="later") as capture:
            ask(launch.process, "call 2")
            assert outline(capture.stop().slices) == SERVING + work(2)
        assert (bridge_mappings(pid), os.listdir(f"/proc/{pid}/fd"), threads(pid)) == before


@sources("conda-3.8-bridge", "conda-3.11-bridge", "conda-3.13-bridge")
def test_a_running_profiler_sees_what_it_would_have(source):
    script = write(
        "x.py",
        """
        import os, sys, threading
        seen = []
        def leaf():
            pass
        def profiled():
            sys.setprofile(lambda frame, event, _: seen.append(event))
            os.write(1, b"ready\\n")
            gate.acquire()
            leaf()
            sys.setprofile(None)
        gate = threading.Lock()
        gate.acquire()
        thread = threading.Thread(target=profiled)
        thread.start()
        os.read(0, 1)
        leaf()
        gate.release()
        thread.join()
        print(*seen, flush=True)
        """,
    )
    untraced = run([source.python.path, script]).stdout.splitlines()[1]
    with target([source.python.path, script]) as process:
        start_standing(process)
        with attach_to(source, process.pid, filter="func==leaf") as capture:
            assert ask(process) == untraced
            assert outlines(capture.wait().slices) == {"leaf\n": 2}


@sources("debian-3.9-native", "debian-3.15-native")
def test_native_probes_never_stop_the_process(source):
    with answering(source.python.path) as process:
        wait_until_asleep(process.pid)
        before = status(process.pid)["voluntary_ctxt_switches"]
        with attach_to(source, process.pid) as capture:
            assert semaphores(process.pid) == (1, 1)
            assert outline(capture.stop().slices) == SERVING
        assert status(process.pid)["voluntary_ctxt_switches"] == before
        assert (semaphores(process.pid), bridge_mappings(process.pid)) == ((0, 0), 0)


@sources("conda-3.8-bridge", "conda-3.11-bridge")
@pytest.mark.parametrize("value", ["lambda function: None", "None", "len"])
def test_a_program_that_has_replaced_setprofile(source, value):
    text = f"import sys; sys.setprofile = {value}\n{(PROGRAMS / 'answers.py').read_text()}"
    with (
        answering(source.python.path, script=write("x.py", text)) as process,
        attach_to(source, process.pid) as capture,
    ):
        ask(process, "call 2")
        assert outline(capture.stop().slices) == SERVING + work(2)


@sources("debian-3.15-native", "conda-3.12-bridge", "conda-3.13-bridge", "conda-3.14t-bridge")
def test_coroutines_that_only_pass_on_a_throw_are_not_running(source):
    script = """
        import os
        def inner():
            while True:
                try:
                    yield
                except ValueError:
                    pass
        def outer():
            yield from inner()
        def leaf():
            pass
        chain = outer()
        next(chain)
        os.write(1, b"ready\\n")
        os.read(0, 1)
        chain.throw(ValueError)
        leaf()
        os._exit(0)
        """
    with target([source.python.path, write("x.py", script)]) as process:
        answer(process)
        with attach_to(source, process.pid) as capture:
            print(file=process.stdin, flush=True)
            assert outline(capture.wait().slices) == "<module> [cut both]\n  inner\n  leaf\n"


@each_mechanism
def test_nor_are_those_that_await_one_which_handles_it(source):
    body = """
        def inner():
            try: yield
            except ValueError: wait(); leaf(); yield
        def outer(): yield from inner()
        chain = outer()
        next(chain)
        chain.throw(ValueError)
        leaf()
        os._exit(0)
        """
    with target([source.python.path, write("x.py", PRELUDE + tree(body))]) as process:
        answer(process)
        assert ask(process) == "waiting"
        with attach_to(source, process.pid) as capture:
            print(file=process.stdin, flush=True)
            found = outline(capture.wait().slices)
    # On 3.9 the chain of frames ends at the one that awaits.
    outer, indent = ("", "") if source.python.minor == 9 else ("<module> [cut both]\n", "  ")
    assert found == outer + textwrap.indent("inner [cut start]\n  leaf\nleaf\n", indent)
