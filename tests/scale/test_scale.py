"""Exact counts at full size, and what the tracer uses there and at a tenth of it."""

import contextlib
import json
import os
import struct
from pathlib import Path

import pytest
import test_applications
from attaching import answer, attach, namespace, own_cgroup, semaphores, target, within
from harness import finish, run, start, trace, trace_command, wait_until, write
from rig import PYTHONS, RIG, TRACER, both_sources, sources
from scaling import check_many
from test_distrust import sections


@both_sources
@pytest.mark.parametrize(
    ("what", "count"), [("threads", 2000), ("processes", 10_000), ("functions", 10**6)]
)
def test_at_ten_times_the_size(source, what, count):
    (seconds, memory), (more_seconds, more_memory) = (
        check_many(source, what, n) for n in (count // 10, count)
    )
    print(
        f"| {count:,} {what} | {source.probes} | {seconds:.2f} | {more_seconds:.2f} | {memory:.0f} | {more_memory:.0f} |"
    )
    assert more_memory < 10 * memory


@sources("conda-3.13-bridge")
def test_past_the_room_for_names(source):
    script = """
        def leaf(): pass
        template, padding = leaf.__code__, "x" * 990
        for number in range(200_000):
            leaf.__code__ = template.replace(co_qualname=f"leaf{number}{padding}", co_filename=padding)
            leaf()
        """
    command = [source.python.path, write("x.py", script)]
    result = trace_command(command, "-f", "func==leaf*", "--ring-size=1GiB")
    assert (result.summary["calls"], result.summary["lost_events"]) == (200_000, 0)
    assert 10_000 < result.summary["unnamed_calls"] < 50_000
    assert f"{result.summary['unnamed_calls']:,} calls are named <name lost>" in result.stderr


@sources("debian-3.9-native")
def test_past_the_room_for_threads(source):
    script = """
        import _thread, os
        def leaf(): pass
        def work(): leaf(); os.write(writer, b"!"); forever.acquire()
        (forever := _thread.allocate_lock()).acquire()
        reader, writer = os.pipe()
        _thread.stack_size(1 << 17)
        for _ in range(16_500): _thread.start_new_thread(work, ()); os.read(reader, 1)
        os._exit(0)
        """
    result = trace(source, write("x.py", script), filter="func==leaf")
    assert result.summary["calls"] == 16_384 - 1
    assert "keep to 16384 threads at once" in result.summary["warnings"]["lost_records"]


@sources("conda-3.13-bridge")
def test_past_the_room_for_the_functions_of_all_forks(source):
    """The parent's table grows to 745,020 entries, so 44 copies fit beside it."""
    script = """
        import os
        def leaf(): pass
        def shared(): pass
        shared()
        template = leaf.__code__
        for number in range(600_000): leaf.__code__ = template.replace(co_qualname=f"leaf{number}"); leaf()
        (called, calls), (ended, ends) = os.pipe(), os.pipe()
        for _ in range(70):
            if not os.fork():
                shared(); os.close(ends); os.write(calls, b"!"); os.read(ended, 1); os._exit(0)
            os.read(called, 1)
        os.close(ends)
        for _ in range(70): os.wait()
        """
    command = [source.python.path, write("x.py", script)]
    result = trace_command(command, "-f", "func==leaf* or func==shared", "--ring-size=1GiB")
    assert (result.summary["calls"], result.summary["unnamed_calls"]) == (600_071, 26)
    assert "26 calls are named <name lost>" in result.stderr


@sources("conda-3.13-bridge")
def test_past_the_room_for_listing_processes(source):
    script = """
        import os
        def leaf(): pass
        for _ in range(100_500):
            if not os.fork(): leaf(); os._exit(0)
            os.wait()
        """
    tracer = start(source, "-S", write("x.py", script), filter="func==leaf")
    tracer.wait()
    summary = finish(tracer).summary
    assert (summary["calls"], len(summary["processes"])) == (100_500, 100_000)
    assert list(summary["warnings"]) == ["too_many_processes"]


@pytest.fixture
def bloated(monkeypatch):
    """Ten Pythons that each claim 250 MiB of section names. The ninth takes them past 2 GiB."""
    monkeypatch.setenv("PYTHONHOME", f"{RIG}/debian-3.9/usr")
    paths = [Path(f"python3-{number}").resolve() for number in range(10)]
    image = bytearray(PYTHONS["debian-3.9"].path.read_bytes())
    struct.pack_into("Q", image, sections(image)[".shstrtab"] + 32, 250 << 20)
    for path in paths:
        path.write_bytes(image)
        path.chmod(0o755)
        os.truncate(path, 300 << 20)

    return paths


def assert_the_tenth_is_skipped(summary):
    (skipped,) = (p for p in summary["skipped"] if p["executable"] != os.path.realpath("/bin/sh"))
    assert skipped["executable"].endswith("python3-9")
    assert "fill the 2 GiB kept for them" in skipped["reason"]


def waiting(stack, *words):
    process = stack.enter_context(target([*words, "-c", "print(flush=True); input()"]))
    answer(process)
    return process.pid


def test_launching_past_the_room_for_interpreters(bloated):
    script = "; ".join(f"{python} -c pass" for python in bloated)
    summary = trace_command(["sh", "-c", script]).summary
    assert len(summary["processes"]) == 9
    assert_the_tenth_is_skipped(summary)


def test_attaching_past_the_room_for_interpreters(bloated):
    """Files are read one at a time, so once the last process is traced, the tenth was seen to."""
    with contextlib.ExitStack() as stack:
        cgroup = stack.enter_context(own_cgroup())
        capture = stack.enter_context(attach("--cgroup", cgroup))
        for python in [*bloated, bloated[0]]:
            (cgroup / "cgroup.procs").write_text(str(pid := waiting(stack, python)))
            if python != bloated[9]:
                wait_until(lambda pid=pid: semaphores(pid) == (1, 1))
        summary = capture.stop().summary
    assert len(summary["processes"]) == 10
    assert_the_tenth_is_skipped(summary)


def test_a_list_needs_no_room_for_interpreters(bloated):
    with contextlib.ExitStack() as stack:
        init = stack.enter_context(namespace())
        for python in bloated:
            waiting(stack, *within(init), python)
        listed = json.loads(run([*within(init), TRACER, "list", "--json"]).stdout)
    assert len(listed["processes"]) == 10


@sources("debian-3.15-native", "system-bridge")
def test_fib_30_on_the_other_mechanisms(source):
    test_applications.test_fib_30_loses_nothing_in_little_memory(source)
