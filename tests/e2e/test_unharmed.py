"""Programs that the bridge could crash, or leave with less than they had."""

import os
import re
from pathlib import Path

import pytest
from attaching import ask, attach, status, target
from harness import run, trace_command, write
from perfetto import outline
from rig import PROGRAMS, RIG, sources
from scenes import DROWSY


@sources(*(f"conda-3.{minor}-bridge" for minor in (11, 13, 14)))
def test_cython_code_that_reports_to_profilers(source):
    """It fires events with an exception pending, and for code that has no frame."""
    cython = {**os.environ, "PYTHONPATH": str(RIG / "cython")}
    pyx = PROGRAMS / "profiled_generator.pyx"
    run([RIG / "venv/bin/python", "-m", "cython", pyx, "-o", "made.c"], env=cython)
    headers = source.python.path.parents[1] / f"include/python3.{source.python.minor}"
    run(["gcc", "-w", "-shared", "-fPIC", f"-I{headers}", "made.c", "-o", "profiled_generator.so"])
    script = """
        import profiled_generator
        def leaf(): pass
        def work(): profiled_generator.main(); leaf()
        work(); work()
        """
    for events in "-c", "+c,+values":
        command = [source.python.path, write("x.py", script)]
        result = trace_command(command, f"--events={events}", "-f", "origin==user, not file==<*>")
        assert result.stdout == "closed\nclosed\ncaught\n" * 2
        assert outline(result.slices) == "<module>\n" + "  work\n    leaf\n" * 2


@sources("conda-3.13-bridge", "conda-3.15-bridge")
def test_events_whose_code_is_any_object(source):
    script = """
        import ctypes, sys
        api, anything = ctypes.pythonapi, ctypes.py_object(object())
        def fire(name, *more):
            state = (ctypes.c_uint8 * 2)(0b11000)
            getattr(api, f"_PyMonitoring_Fire{name}Event")(state, anything, 0, *more)
        def leaf(): pass
        for name in "PyStart", "PyResume", "PyStart": fire(name)
        for name in "PyReturn", "PyYield": fire(name, anything)
        fire("Call", ctypes.py_object(len), anything)
        leaf()
        """
    command = [source.python.path, write("x.py", script)]
    result = trace_command(command, "--events=+c", "-f", "module==x")
    assert outline(result.slices) == "<module>\n" + "  fire\n" * 6 + "  leaf\n"


def address_space(pid):
    """In bytes, less the bridge's own mappings and the room that it keeps between them."""
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = [
        [int(n, 16) for n in re.split("[- ]", line)[:2]] for line in maps if "-bridge-" in line
    ]
    own = spans[0][0] - spans[-1][1] if spans else 0
    return int(status(pid)["VmSize"].split()[0]) * 1024 + own


@sources("conda-3.9-bridge", "system-bridge", "conda-3.13-bridge", "conda-3.14t-bridge")
@pytest.mark.parametrize(
    "flags",
    [["--events=+c"], ["-f", "func==rests"], ["--start-stopped"]],
    ids=["recording", "rejecting", "asleep"],
)
def test_the_buffers_go_with_the_last_capture(source, flags):
    script = """
        import os, threading
        def leaf(): pass
        def rests(): pass
        def worker():
            while True: turn.wait(); rests(); turn.wait()
        def serve():
            while request := os.read(0, 100):
                if request == b"threads\\n": turn.wait(); turn.wait()
                else:
                    for _ in range(int(request)): leaf()
                os.write(1, b"done\\n")
        turn = threading.Barrier(21)
        for _ in range(20): threading.Thread(target=worker, daemon=True).start()
        serve()
        """
    with target([source.python.path, write("x.py", script)]) as process:
        ask(process, "threads")
        before = address_space(process.pid)
        for _ in range(2):
            with attach("--probes=bridge", "--pid", process.pid, *flags) as capture:
                for request in "threads", DROWSY if "--start-stopped" in flags else 5, 5:
                    ask(process, request)
                assert before + 2e6 < address_space(process.pid) < before + 8e6
                capture.stop()
            ask(process, 1)
            assert "/dev/zero" not in Path(f"/proc/{process.pid}/maps").read_text()
            # The ports that are unused, and a few pages.
            assert address_space(process.pid) < before + 600e3


@sources("conda-3.13-bridge")
def test_a_process_that_locks_its_memory_gains_only_what_is_used(source):
    script = """
        import ctypes, os
        assert ctypes.CDLL(None).mlockall(3) == 0
        def leaf(): pass
        while os.read(0, 100): leaf(); os.write(1, b"done\\n")
        """
    with target([source.python.path, write("x.py", script)]) as process:
        ask(process, "")
        before = int(status(process.pid)["VmHWM"].split()[0])
        for _ in range(2):
            with attach("--pid", process.pid, "--events=+memory", "-f", "func==leaf") as capture:
                ask(process, "")
                assert outline(capture.stop().slices) == "leaf\n"
        assert int(status(process.pid)["VmHWM"].split()[0]) < before + 5000
