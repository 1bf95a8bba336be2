"""Whatever holds the recorder up, the program doesn't wait, and every call is accounted for."""

import fcntl
import os
import re
import signal
import threading
from pathlib import Path

import pytest
from attaching import ask
from harness import (
    OWN_CODE,
    command_line,
    finish,
    recorder_of,
    spawn,
    trace,
    trace_command,
    wait_until,
    write,
)
from perfetto import outline, query
from rig import sources, three_sources

THREADS = 3
DEEP = 600
FLOOD = """
    import sys, threading
    def leaf(): pass
    def pair(): leaf()
    def dive(levels): levels > 1 and dive(levels - 1)
    def after(): leaf()
    def flood():
        # Both keep this call from being lost, whether events are sent singly or in batches.
        entered.wait()
        for _ in range(300): pair()
        together.wait()
        together.wait()
        for _ in range(int(sys.argv[1])): pair()
        dive({deep})
        together.wait()
        together.wait()
        after()
    entered, together = threading.Barrier({threads}), threading.Barrier({threads} + 1)
    for _ in range({threads}): threading.Thread(target=flood).start()
    together.wait()
    print(input(), flush=True)
    print(input(), flush=True)
    together.wait()
    together.wait()
    print(input(), flush=True)
    print(input(), flush=True)
    together.wait()
    """
MARKS = """
    select sum(extract_arg(arg_set_id, 'debug.calls')) as calls, count(distinct track_id) as threads
    from slice where category = 'lost'"""
TREE = """
    select s.name, p.name as parent, count(*) as n
    from slice s left join slice p on p.id = s.parent_id
    where s.category = 'user' group by 1, 2"""


def start_flood(source, rounds, *flags):
    script = write("flood.py", FLOOD.format(threads=THREADS, deep=DEEP))
    flags = ["--probes", source.probes, "-f", OWN_CODE, "--events=python", *flags]
    return spawn(command_line([source.python.path, script, rounds], *flags))


def check_accounts(result, rounds, path):
    summary = result.summary
    produced = 1 + THREADS * (1 + 2 * (300 + rounds) + DEEP + 2)
    assert summary["calls"] + summary["lost_events"] + summary["too_deep"] == produced
    assert (summary["lost_records"], summary["unnamed_calls"]) == (0, 0)

    [marks], rows = query(path, MARKS, TREE)
    assert marks["calls"] == (summary["lost_events"] or None)
    assert sum(row["n"] for row in rows) == summary["calls"]
    edges = {(row["name"].split()[0], (row["parent"] or "-").split()[0]): row["n"] for row in rows}
    # A call whose entry was lost isn't drawn, so its callees hang from its own caller.
    callers = {"leaf": "pair after flood", "pair": "flood", "dive": "dive flood", "after": "flood"}
    assert [edge for edge in edges if edge[1] not in callers.get(edge[0], "-").split()] == []
    return marks, edges


@three_sources
@pytest.mark.parametrize("obstacle", ["stopped", "slow disk"])
def test_losses_are_counted_and_marked(source, obstacle):
    rounds = 30_000 if source.probes == "native" else 150_000
    if obstacle == "slow disk":
        os.mkfifo("t.pftrace")
        pipe = open(os.open("t.pftrace", os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115
        filler = bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
        Path("t.pftrace").write_bytes(filler)
    tracer = start_flood(source, rounds, "--ring-size=256KiB")
    ask(tracer)
    if obstacle == "stopped":
        wait_until(lambda: Path("t.pftrace").exists() and Path("t.pftrace").stat().st_size)
        os.kill(recorder_of(tracer.pid), signal.SIGSTOP)
    else:
        wait_until(lambda: "pipe" in Path(f"/proc/{recorder_of(tracer.pid)}/wchan").read_text())
    ask(tracer)
    ask(tracer)  # so it didn't wait for the recorder

    recorder, path = recorder_of(tracer.pid), Path("t.pftrace")
    if obstacle == "stopped":
        os.kill(recorder, signal.SIGCONT)
    else:
        os.set_blocking(pipe.fileno(), True)
        path = Path("copy.pftrace")
        reader = threading.Thread(target=lambda: path.write_bytes(pipe.read()[len(filler) :]))
        reader.start()
    wait_until(lambda: "poll" in Path(f"/proc/{recorder}/wchan").read_text())
    ask(tracer)
    result = finish(tracer)
    if obstacle == "slow disk":
        reader.join()
        pipe.close()

    marks, edges = check_accounts(result, rounds, path)
    assert marks["threads"] == THREADS
    assert edges["after", "flood"] == edges["leaf", "after"] == THREADS
    assert re.search(f"{marks['calls']:,} calls and .* raise --ring-size", result.stderr)
    assert result.summary["warnings"]["lost_events"] in result.stderr


@three_sources
def test_a_tiny_ring_at_full_speed(source):
    rounds = 20_000 if source.probes == "native" else 100_000
    tracer = start_flood(source, rounds, "--ring-size=256KiB")
    tracer.stdin.write("\n" * 4)
    check_accounts(result := finish(tracer), rounds, result.trace)


@pytest.mark.parametrize("size", ["0", "4kB", "2GiB", "big"])
def test_a_ring_of_no_use(size):
    result = trace_command(["true"], "--ring-size", size, status=125)
    assert result.message() == f"--ring-size takes a size from 256KiB to 1GiB, not '{size}'\n"


@sources("conda-3.11-bridge", "conda-3.13-bridge")
def test_a_thread_without_memory_for_a_buffer(source):
    script = """
        import _thread, mmap, os, resource, time
        def leaf(): pass
        def work(): leaf(); done.release()
        def run(): _thread.start_new_thread(work, ()); done.acquire()
        (done := _thread.allocate_lock()).acquire()
        run()  # libc keeps its stack for the next
        while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.01)
        size = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (size + 20_000, -1))
        run()
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        leaf()
        """
    result = trace(source, write("x.py", script), filter="func==leaf")
    assert outline(result.slices) == "leaf\n" * 2
    assert result.named("gap") == ["a thread that had no memory for a buffer"]
    assert "Raise its limit on address space" in result.stderr
