"""The tracer dies, or can't write. The program goes on as if it had never been there."""

import os
import signal
import time
from pathlib import Path

import pytest
from attaching import (
    answer,
    answering,
    attach,
    has_ended,
    kill,
    own_cgroup,
    semaphores,
)
from harness import (
    OWN_CODE,
    children,
    command_line,
    finish,
    recorder_of,
    run,
    spawn,
    start,
    wait_until,
    write,
)
from perfetto import IS_CALL, outline, query, read_slices
from rig import PROGRAMS, PYTHONS, both_sources, each_mechanism
from scenes import either_way, scene

# Prints whether anything of ours is hooked in, and whether the interpreter still instruments code.
HOOKS = f"""
    def hooked():
        import dis, runpy
        if sys.version_info >= (3, 12):
            code = dis.Bytecode(leaf, adaptive=True).dis()
            return "INSTRUMENTED" in code or any(map(sys.monitoring.get_tool, range(6)))
        return runpy.run_path({str(PROGRAMS / "hooks.py")!r})["hooked"]()
    """
COUNTS = "select name, count(*) as n from slice where category = 'user' group by 1"


@either_way
@pytest.mark.parametrize("victims", ["recorder", "all"])
def test_a_killed_tracer_leaves_all_but_its_last_second(source, how, victims):
    body = """
    def rests(): repeat(7); threading.Event().wait()
    threading.Thread(target=rests, daemon=True).start()
    repeat(100)
    print(hooked(), flush=True)
    wait()
    repeat(3)
    print(hooked(), flush=True)
    wait()
    """
    with scene(
        source, how, HOOKS + body, filter="func!=<module>, func!=hooked, module!=hooks"
    ) as running:
        running.go_on()
        assert answer(running.program) == str(source.probes == "bridge")
        running.until_waiting()
        time.sleep(1)
        tracer = running.capture.process.pid
        recorder = recorder_of(tracer)
        program = children(tracer)[0] if how == "launch" else running.program.pid
        assert source.probes == "bridge" or semaphores(program) == (1, 1)
        ours = [recorder, *children(recorder)]
        kill(*([recorder] if victims == "recorder" else [*ours, tracer]))
        wait_until(lambda: all(map(has_ended, ours)))

        running.go_on()
        assert answer(running.program) == "False"
        assert source.probes == "bridge" or semaphores(program) == (0, 0)
        running.go_on()
    [rows] = query("t.pftrace", COUNTS, unended=True)
    assert {row["name"].split()[0]: row["n"] for row in rows} == {
        "leaf": 107,
        "repeat": 2,
        "rests": 1,
    }


@each_mechanism
def test_killed_recorder_leaves_a_trace_and_a_healthy_program(source):
    script = write(
        "survivor.py",
        """
        import subprocess, sys
        def before(): pass
        def after(): pass
        before()
        input()
        for _ in range(5000): after()
        subprocess.run([sys.executable, "-c", "print('child')"])
        """,
    )
    tracer = start(source, script)
    count = "select count(*) as n from slice where name = 'before (survivor)'"
    wait_until(lambda: Path("t.pftrace").exists() and Path("t.pftrace").stat().st_size)
    wait_until(lambda: query("t.pftrace", count, unended=True) == [[{"n": 1}]])
    os.kill(recorder_of(tracer.pid), signal.SIGKILL)
    print(file=tracer.stdin, flush=True)
    result = finish(tracer)

    assert result.stdout == "child\n"
    assert "the recorder was killed" in result.message()
    assert query(result.trace, count, unended=True) == [[{"n": 1}]]


@each_mechanism
def test_killed_keeper_holds_nobody(source):
    script = write(
        "x.py",
        """
        import subprocess, sys
        print(flush=True)
        input()
        subprocess.run([sys.executable, "-c", "print('child')"])
        """,
    )
    tracer = start(source, script)
    tracer.stdout.readline()
    [keeper] = children(recorder_of(tracer.pid))
    os.kill(keeper, signal.SIGKILL)
    print(file=tracer.stdin, flush=True)
    result = finish(tracer)

    assert result.stdout == "child\n"
    assert "recording stopped early" in result.stderr
    assert outline(read_slices(result.trace)).startswith("<module>")


BUSY = "def leaf(): pass\nfor _ in range(300_000): leaf()\nopen('done', 'w')\nexit(7)\n"


@both_sources
def test_a_full_disk(source):
    Path("disk").mkdir()
    line = 'mount -t tmpfs -o size=200k tmpfs disk; "$@" || status=$?; cp disk/t.pftrace .; exit $status'
    flags = ["--probes", source.probes, "-q", "-f", OWN_CODE, "-o", "disk/t.pftrace"]
    words = command_line([source.python.path, write("x.py", BUSY)], *flags)
    result = run(["unshare", "--mount", "sh", "-ec", line, "sh", *words], status=7)

    assert result.message().startswith("can't write disk/t.pftrace: No space left on device")
    count = query(result.trace, f"select count(*) as n from slice where {IS_CALL}", unended=True)
    assert count == [[{"n": result.summary["calls"]}]]
    assert 0 < result.summary["calls"] < 300_000


@both_sources
def test_a_closed_pipe(source):
    flags = ["--probes", source.probes, "-q", "-f", OWN_CODE, "-o", "-", "--events=python"]
    tracer = spawn(command_line([source.python.path, write("x.py", BUSY)], *flags))
    assert answer(tracer).endswith(" x.py")
    tracer.stdout.close()
    tracer.stdout = None
    result = finish(tracer, status=7)

    assert result.message().startswith("recording ended, because whatever was reading it closed")
    assert Path("done").exists()


def test_a_keeper_that_is_stuck_does_not_hold_up_the_end():

    with own_cgroup() as cgroup, answering(PYTHONS["debian-3.9"].path) as process:
        with attach("--pid", process.pid) as capture:
            [keeper] = children(recorder_of(capture.process.pid))
            (cgroup / "cgroup.procs").write_text(str(keeper))
            (cgroup / "cgroup.freeze").write_text("1")
            wait_until(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text())
            assert capture.stop().slices
        wait_until(lambda: semaphores(process.pid) == (0, 0))
