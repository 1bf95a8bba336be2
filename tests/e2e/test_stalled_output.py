"""An output that nobody reads holds up neither the probes' removal nor the end."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attaching import answering, ask, is_attaching, semaphores, status
from harness import TIMEOUT, Run, wait_until, write
from hosts import Host
from perfetto import calls_of, outline, read_slices
from rig import PYTHONS, TRACER

NATIVE = PYTHONS["debian-3.9"].path
FLAGS = ["-f", "func==leaf", "--events=python", "--ring-size=1MiB"]
GIVEN_UP = "of the trace were lost, because nothing read them for 5 s"
# One at a time, or on a slow machine a short capture can be over before it is seen.
ATTACHING = threading.Lock()


def fill(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, b"\n" * 4096)
    os.set_blocking(fd, True)


def stalled(kind, stack):
    """A descriptor that takes no output."""
    if kind == "socket":
        reader, writer = (end.detach() for end in socket.socketpair())
    else:
        reader, writer = os.openpty() if kind == "terminal" else os.pipe()
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    if kind == "terminal":
        termios.tcflow(writer, termios.TCOOFF)
    else:
        fill(writer)
    return writer


def start(stack, words, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, **streams}
    tracer = subprocess.Popen([TRACER, *map(str, words)], text=True, **streams)
    stack.enter_context(tracer)
    stack.callback(tracer.kill)
    return tracer


def attached(stack, words, ending, **streams):
    """Returns the status and messages of a tracer that is told to end while a write is blocked."""
    duration = [] if ending else ["-d", "2s"]
    with ATTACHING:
        process = stack.enter_context(answering(NATIVE))
        tracer = start(stack, [*words, *FLAGS, *duration, "--pid", process.pid], **streams)
        wait_until(lambda: all(semaphores(process.pid)))
        wait_until(lambda: not is_attaching(tracer))
        ask(process, "call 1000")
    time.sleep(1.2)
    if ending:
        tracer.send_signal(ending)
    wait_until(lambda: not any(semaphores(process.pid)))
    assert tracer.poll() is None, "the probes should be out before the reader is given up on"
    return tracer.wait(TIMEOUT), tracer.stderr and tracer.stderr.read()


def trace_on(kind, ending):
    def case(stack):
        summary = Path(f"{kind}.json")
        words = ["-o", "-", "--summary", summary]
        code, messages = attached(stack, words, ending, stdout=stalled(kind, stack))
        assert (code, GIVEN_UP in messages) == (1, True), messages
        assert "write_error" in json.loads(summary.read_text())

    return case


def messages_on(kind, ending):
    def case(stack):
        folder = Path(f"messages-{kind}").resolve()
        folder.mkdir()
        words = ["-o", "t.pftrace", "--summary", "summary.json"]
        environment = {**os.environ, "TERM": "xterm"}
        streams = {"stderr": stalled(kind, stack), "cwd": folder, "env": environment}
        assert attached(stack, words, ending, **streams) == (1, None)
        assert len(Run(folder, 1).slices) == 1000

    return case


def summary_on_a_pipe(stack):
    words = ["-o", "/dev/null", "--summary", "/dev/stdout"]
    code, messages = attached(stack, words, signal.SIGTERM, stdout=stalled("pipe", stack))
    assert (code, "can't write /dev/stdout: it isn't being read" in messages) == (1, True)


def top_on_a_pipe(stack):
    code, messages = attached(stack, ["top"], signal.SIGTERM, stdout=stalled("pipe", stack))
    assert (code, "the last table was lost" in messages) == (1, True)


def launch(signalled):
    def case(stack):
        script = f"def leaf(): pass\nleaf()\nopen('ran-{signalled}', 'w')\nexit(7)"
        words = [
            "-o",
            "-",
            *FLAGS,
            *([] if signalled else ["-d", "1m"]),
            "--",
            NATIVE,
            "-c",
            script,
        ]
        tracer = start(stack, words, stdout=stalled("pipe", stack))
        if signalled:
            # Like any pipeline, it waits for its reader until it is told not to.
            wait_until(Path(f"ran-{signalled}").exists)
            time.sleep(7)
            assert tracer.poll() is None
            tracer.terminate()
        assert (tracer.wait(TIMEOUT), GIVEN_UP in tracer.stderr.read()) == (7, True)

    return case


def unopened_fifo(ending):
    def case(stack):
        os.mkfifo(fifo := f"fifo{ending}")
        process = stack.enter_context(answering(NATIVE))
        tracer = start(stack, ["-o", fifo, "--pid", process.pid, *([] if ending else ["-d1ms"])])
        if ending:
            wait_until(lambda: int(status(tracer.pid)["SigBlk"], 16) >> (ending - 1) & 1)
            tracer.send_signal(ending)
        assert tracer.wait(TIMEOUT) == 1
        assert f"nothing opened {fifo} to read it" in tracer.stderr.read()

    return case


def daemon_log(stack):
    host = Host(stack)
    host.configure("[rule all]\nall = yes\nprobes = native\nfilter = func==leaf\n")
    os.mkfifo(host.folder / "log")
    log = os.open(host.folder / "log", os.O_RDWR)
    stack.callback(os.close, log)
    fill(log)
    host.start()
    process = host.python(NATIVE)
    host.wait_for_processes("all", 1)
    ask(process, "call 3")
    host.stop()
    assert len(host.traces()) == 1
    assert semaphores(process.python_pid) == (0, 0)


def slow_reader(stack):
    """It takes longer than the grace in all, but never pauses for that long."""
    os.mkfifo("slow.json")
    process = stack.enter_context(answering(NATIVE))
    tracer = start(stack, ["-o", "slow.json", *FLAGS, "--pid", process.pid])
    with open("slow.json", "rb", buffering=0) as fifo:
        assert "recording" in tracer.stderr.readline()
        ask(process, "call 2000")
        tracer.terminate()
        data = b""
        for _ in range(7):
            time.sleep(1)
            data += fifo.read(8192)
        assert (semaphores(process.pid), tracer.poll()) == ((0, 0), None)
        events = json.loads(data + fifo.read())["traceEvents"]
    assert tracer.wait(TIMEOUT) == 0
    assert [event["name"] for event in events if event["ph"] == "X"] == ["leaf (answers)"] * 2000


CASES = {
    "trace, socket, SIGTERM": trace_on("socket", signal.SIGTERM),
    "trace, terminal, SIGINT": trace_on("terminal", signal.SIGINT),
    "messages, pipe, SIGTERM": messages_on("pipe", signal.SIGTERM),
    "summary": summary_on_a_pipe,
    "top": top_on_a_pipe,
    "launch, duration": launch(signalled=False),
    "launch, SIGTERM": launch(signalled=True),
    "FIFO, duration": unopened_fifo(None),
    "FIFO, SIGINT": unopened_fifo(signal.SIGINT),
    "daemon": daemon_log,
    "trace, pipe, duration": trace_on("pipe", None),
    "messages, terminal, duration": messages_on("terminal", None),
    "slow reader": slow_reader,
}


def test_outputs_that_stall():
    """All at once, since each is mostly waiting."""

    def play(case):
        with contextlib.ExitStack() as stack:
            case(stack)

    with ThreadPoolExecutor(len(CASES)) as pool:
        outcomes = {name: pool.submit(play, case) for name, case in CASES.items()}
    failures = {name: repr(o.exception()) for name, o in outcomes.items() if o.exception()}
    assert failures == {}


def test_a_perfetto_trace_through_a_fifo_is_whole(stack):
    """Its header goes out before its first event, and in a file would then be rewritten."""
    os.mkfifo("fifo")
    process = stack.enter_context(answering(NATIVE))
    tracer = start(stack, ["-o", "fifo", *FLAGS, "--pid", process.pid])
    with open("fifo", "rb", buffering=0) as fifo:
        data = fifo.read(10)
        ask(process, "call 100")
        tracer.terminate()
        write("t.pftrace").write_bytes(data + fifo.read())
    assert tracer.wait(TIMEOUT) == 0
    assert outline(calls_of(read_slices("t.pftrace"))) == "leaf\n" * 100
