"""Linux 6.1 and 6.12 can't remove a uprobe for a thread that has SIGKILL pending."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

import pytest
from attaching import GONE, answer, attach, has_ended, is_attaching, kill, target, threads
from harness import children, recorder_of, wait_until, wait_until_idle
from rig import PYTHONS
from soaking import FILTERS, churning, is_released, report

PYTHON = PYTHONS["debian-3.9"]
PTRACE_CONT, PTRACE_SEIZE, PTRACE_EVENT_EXIT, ANY_KIND_OF_CHILD = 7, 0x4206, 6, 0x40000000
CLOSE = {"x86_64": "3", "aarch64": "57"}[os.uname().machine]
# It exits before the probes are removed. The main thread, the host links' and the watchdog's are older.
QUEUE_THREAD = 3


def start(stack, process, probes, folder="."):
    """Returns the capture and its keeper."""
    flags = "--pid", process.pid, "--probes", probes, "-f", FILTERS[0]
    capture = stack.enter_context(attach(*flags, folder=folder))
    assert not is_released(process, PYTHON, report(process))
    [keeper] = children(recorder_of(capture.process.pid))
    return capture, keeper


def is_closing(pid, fds):
    with contextlib.suppress(*GONE):
        number, *arguments = Path(f"/proc/{pid}/syscall").read_text().split()
        return number == CLOSE and int(arguments[0], 16) in fds
    return False


def descriptors(pid, kind):
    found = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(*GONE):
            if kind in os.readlink(fd):
                found.add(int(fd.name))
    return found


def ptrace(request, tid, options=0):
    assert ctypes.CDLL(None).ptrace(*map(ctypes.c_long, [request, tid, 0, options])) == 0


def waits_on_futex(tid):
    return "futex" in Path(f"/proc/{tid}/wchan").read_text()


def kill_as_they_end(stack, process, probes):
    """Three captures end at once, and so wait for the kernel's lock. Returns how many were caught."""
    started = [start(stack, process, probes, folder) for folder in "abc"]
    left = {keeper: descriptors(keeper, "perf_event") for _, keeper in started}
    for capture, _ in started:
        capture.process.send_signal(signal.SIGINT)
    killed = 0
    while left:
        for keeper, events in list(left.items()):
            if is_closing(keeper, events):
                kill(keeper)
                killed += 1
                del left[keeper]
            elif has_ended(keeper):
                del left[keeper]
    wait_until(lambda: all(capture.process.poll() is not None for capture, _ in started))
    return killed


@pytest.mark.parametrize("probes", ["native", "bridge"])
def test_while_it_removes_its_probes(probes, stack):
    process = stack.enter_context(churning(PYTHON))
    wait_until(lambda: kill_as_they_end(stack, process, probes))
    wait_until(lambda: is_released(process, PYTHON, report(process)))


@pytest.mark.parametrize("probes", ["native", "bridge"])
def test_while_one_of_its_threads_exits(probes, stack):
    """That thread is held at the start of its exit, and then made the last to go on."""
    process = stack.enter_context(churning(PYTHON))
    capture, keeper = start(stack, process, probes)
    wait_until(lambda: not is_attaching(capture.process))
    queue = threads(keeper)[QUEUE_THREAD]
    ptrace(PTRACE_SEIZE, queue, 1 << PTRACE_EVENT_EXIT)
    capture.process.send_signal(signal.SIGINT)
    while os.waitpid(queue, ANY_KIND_OF_CHILD)[1] >> 16 != PTRACE_EVENT_EXIT:
        ptrace(PTRACE_CONT, queue)
    # The main thread joins it. Had the process begun to exit, SIGKILL wouldn't end the stop.
    wait_until(lambda: waits_on_futex(keeper))
    for tid in threads(keeper):
        with contextlib.suppress(*GONE):
            os.sched_setaffinity(tid, [min(os.sched_getaffinity(0))])
    os.sched_setscheduler(queue, os.SCHED_IDLE, os.sched_param(0))
    kill(keeper)
    assert not os.WIFSTOPPED(os.waitpid(queue, ANY_KIND_OF_CHILD)[1])
    wait_until(lambda: is_released(process, PYTHON, report(process)))


def byte_at(pid, address):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), 1, address)


def kill_as_the_call_returns():
    """A large write can't be paused, so a probe waits where it returns. Says if it was caught."""
    script = "import os; print(flush=True); os.writev(2, [bytes(1 << 20)]); input()"
    with target([PYTHONS["conda-3.13"].path, "-c", script]) as process:
        answer(process)
        wait_until_idle(process.pid)
        address = int(Path(f"/proc/{process.pid}/syscall").read_text().split()[-1], 16)
        original = byte_at(process.pid, address)
        with attach("--pid", process.pid) as capture:
            assert byte_at(process.pid, address) != original
            [keeper] = children(recorder_of(capture.process.pid))
            links = descriptors(keeper, "bpf_link")
            assert len(process.stderr.read(1 << 20)) == 1 << 20
            caught = False
            while not caught and byte_at(process.pid, address) != original:
                caught = any(is_closing(tid, links) for tid in threads(keeper))
            kill(keeper)
            wait_until(lambda: byte_at(process.pid, address) == original)
        return caught


def test_while_it_removes_the_probe_of_a_call_that_it_awaited():
    wait_until(kill_as_the_call_returns)
