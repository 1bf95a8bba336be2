"""Calls in subinterpreters, which web servers that embed Python use by default."""

import urllib.request
from collections import Counter

from attaching import answer, ask, attach, target
from harness import TIMEOUT, source_flags, trace, trace_command, tree, write
from perfetto import outline
from requesting import serving
from rig import PROGRAMS, each_bridge, every_source, sources

INTERPRETERS = """
import sys
interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
STEPS = "def step(): pass\\ndef work(count):\\n    for _ in range(count): step()\\n"
def mark(): pass
def make():
    made = interpreters.create()
    interpreters.run_string(made, STEPS)
    return made
def enter(interpreter, count):
    interpreters.run_string(interpreter, f"work({count})")
    mark()
"""
FILTER = "func==step or func==work or func==enter or func==mark"
ENTERED = "enter\n  work\n" + "    step\n" * 100 + "  mark\n"
own_gil = sources(*(f"conda-3.{minor}-bridge" for minor in (12, 13, "14t", 15)))


def program(text):
    return write("x.py", tree(INTERPRETERS) + tree(text))


@every_source
def test_from_its_first_call(source):
    script = program(
        """
        for _ in range(2):
            other = make()
            enter(other, 100)
            interpreters.destroy(other)
        """
    )
    result = trace(source, script, filter=FILTER)
    assert outline(result.slices) == ENTERED * 2
    assert result.summary["warnings"] == {}


@each_bridge
def test_made_before_and_during_each_of_two_attaches(source):
    script = program(
        """
        earlier = make()
        print("ready", flush=True)
        while input():
            enter(earlier, 100)
            later = make()
            enter(later, 100)
            interpreters.destroy(later)
            print("done", flush=True)
        interpreters.destroy(earlier)
        """
    )
    with target([source.python.path, script]) as process:
        assert answer(process) == "ready"
        for _ in range(2):
            with attach("--pid", process.pid, *source_flags(source, FILTER)) as capture:
                assert ask(process, "go") == "done"
                assert outline(capture.stop().slices) == ENTERED * 2
            assert ask(process, "go") == "done"
        assert process.communicate("\n") == ("", "")
        assert process.returncode == 0


@each_bridge
def test_while_the_main_interpreter_never_runs(source):
    script = program(
        """
        other = make()
        interpreters.run_string(other, '''if True:
            import os
            def mapped(): return "/dev/zero" in open("/proc/self/maps").read()
            os.write(1, b"ready\\\\n")
            while count := int(os.read(0, 99)):
                work(count)
                os.write(1, b"%r\\\\n" % mapped())
        ''')
        interpreters.destroy(other)
        """
    )
    with target([source.python.path, script]) as process:
        assert answer(process) == "ready"
        for _ in range(2):
            flags = source_flags(source, "func==step")
            with attach("--pid", process.pid, *flags) as capture:
                assert ask(process, "100") == "True"
                assert outline(capture.stop().slices) == "step\n" * 100
            assert ask(process, "100") == "False"
        assert process.communicate("0\n") == ("", "")
        assert process.returncode == 0


@own_gil
def test_in_parallel(source):
    script = program(
        """
        import threading
        def run(number):
            other = make()
            interpreters.run_string(other, "for n in range(300): exec(f'def f{n}(): step()\\\\nf{n}()')")
            enter(other, 5000)
            interpreters.destroy(other)
        threads = [threading.Thread(target=run, args=[number]) for number in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        """
    )
    found = Counter(
        s.function for s in trace(source, script, filter="func==step or func==f1?").slices
    )
    assert found == {"step": 15900, **{f"f1{digit}": 3 for digit in range(10)}}


@each_bridge
def test_a_window_that_opens_in_another_interpreter(source):
    script = program(
        """
        other = make()
        interpreters.run_string(other, "work(100)")
        for _ in range(3_000_000): mark()
        sys.audit("bpftrace_py.start")
        enter(other, 100)
        """
    )
    result = trace_command(
        [source.python.path, script], *source_flags(source, FILTER), "--start-stopped"
    )
    assert outline(result.slices) == ENTERED


def test_each_application_of_uwsgi():
    """All but the first run in subinterpreters, which a worker switches between."""
    mounts = " ".join(f"--mount=/{name}={PROGRAMS}/one_step.py" for name in "abc")
    arguments = f"--plugin=python3 --http-socket=fd://{{fd}} --manage-script-name {mounts}"

    def request_each(port):
        for name in "abc":
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/{name}", timeout=TIMEOUT
            ) as reply:
                assert reply.read() == b"ok"

    with serving("uwsgi-core", arguments) as (server, port):
        request_each(port)
        with attach("--pid", server.pid, "-f", "func==step or func==application") as capture:
            for _ in range(5):
                request_each(port)
            result = capture.stop()
    assert outline(result.slices) == "application\n  step\n" * 15


@every_source
def test_calls_that_began_before_its_hooks_end_no_others(source):
    script = program(
        """
        def outer():
            for _ in range(2):
                other = make()
                enter(other, 100)
                interpreters.destroy(other)
            mark()
        outer()
        """
    )
    slices = trace(source, script, filter=f"{FILTER} or func==outer or module==*importlib*").slices
    ours = [s for s in slices if s.function in {"outer", "enter", "work", "step", "mark"}]
    entered = "".join(f"  {line}\n" for line in ENTERED.splitlines())
    assert outline(ours) == f"outer\n{entered * 2}  mark\n"
