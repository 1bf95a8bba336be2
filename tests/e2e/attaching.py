"""Starts processes that know nothing of the tracer, and attaches to them."""

import contextlib
import os
import re
import select
import signal
import struct
import subprocess
import time
import uuid
from pathlib import Path

from harness import TIMEOUT, Run, children, run, spawn, wait_until
from rig import PROGRAMS, TRACER

RECORDING = re.compile(rb"^bpftrace-py: (ready to )?record.*\n", re.MULTILINE)
# What /proc and kill() raise for a process or thread that has just ended.
GONE = (FileNotFoundError, ProcessLookupError)


def runs_lines(module):
    """A script that runs each line that it is asked, among the module's names."""
    return f"""
        import sys
        from {module} import *
        print("ready", flush=True)
        for line in sys.stdin:
            exec(line)
            print("done", flush=True)
        """


def threads(pid):
    with contextlib.suppress(*GONE):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def descendants(pid):
    """Parents before their children."""
    found = []
    for tid in threads(pid):
        with contextlib.suppress(*GONE):
            for child in children(tid):
                found += [child, *descendants(child)]
    return found


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(*GONE):
            os.kill(pid, signal.SIGKILL)


def has_ended(pid):
    try:
        return (
            os.listdir(f"/proc/{pid}/task") == [str(pid)]
            and ") Z " in Path(f"/proc/{pid}/stat").read_text()
        )
    except (FileNotFoundError, ProcessLookupError):
        return True


def _end(process):
    if process.poll() is None:
        kill(process.pid, *descendants(process.pid))
    process.wait()
    for pipe in process.stdin, process.stdout, process.stderr:
        with contextlib.suppress(BrokenPipeError):
            pipe.close()


@contextlib.contextmanager
def target(words, **options):
    """A process with text pipes. It and its descendants are killed on the way out."""
    process = spawn(list(map(str, words)), start_new_session=True, **options)
    try:
        yield process
    finally:
        _end(process)
        # The group still holds those whose parent has gone.
        with contextlib.suppress(*GONE):
            os.killpg(process.pid, signal.SIGKILL)


def ask(process, line=""):
    """Sends a line, and returns the one that answers it."""
    print(line, file=process.stdin, flush=True)
    return answer(process)


def answer(process):
    """The next line. It bypasses the file's buffer, which select() can't see into."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], TIMEOUT)[0], "the process hangs"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, f"the process ended with {process.wait(TIMEOUT)}: {process.stderr.read()}"
        line += byte
    return line.decode()[:-1]


def within(pid):
    """A prefix that runs a command, as its child, in the pid and mount namespaces of a process."""
    return ["nsenter", f"--target={pid}", "--pid", "--mount", "--wd=."]


@contextlib.contextmanager
def namespace():
    """The first process of new pid and mount namespaces, whose /proc shows no stranger."""
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with target([*unshare, "cat"]) as process:
        ask(process)
        yield children(process.pid)[0]


def inner_pid(pid):
    """As a process in a namespace() sees it."""
    depth = len(status(os.getpid())["NSpid"].split())
    return int(status(pid)["NSpid"].split()[depth])


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def bridge_mappings(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("/memfd:bpftrace-py-bridge")


@contextlib.contextmanager
def own_cgroup():
    """A new v2 cgroup. It goes on the way out, with all that is in it."""
    mounts = run(["findmnt", "--types=cgroup2", "--list", "--noheadings", "--output=TARGET"])
    path = Path(mounts.stdout.splitlines()[0], f"bpftrace-py-test-{uuid.uuid4().hex}")
    path.mkdir()
    try:
        yield path
    finally:
        (path / "cgroup.kill").write_text("1")
        wait_until_empty(path)
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)


def wait_until_empty(cgroup):
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())


def joining(cgroup):
    """A prefix that runs a command in a cgroup."""
    return ["sh", "-ec", 'echo 0 >"$0/cgroup.procs"; exec "$@"', cgroup]


@contextlib.contextmanager
def answering(python, prefix=(), script=PROGRAMS / "answers.py"):
    """A target on answers.py that waits for requests. `python_pid` is past the prefix's forks."""
    with target([*prefix, python, script]) as process:
        assert answer(process) == "ready"
        process.python_pid = [process.pid, *descendants(process.pid)][-1]
        yield process


class Capture:
    """A tracer that has been started. In a `with`, it is killed if the test fails to stop it."""

    def __init__(self, *flags, folder=None, inside=None, cgroup=None, env=None, prefix=()):
        self.folder = Path(folder or ".").resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._inside = inside
        self._stderr = b""
        words = [TRACER, "-o", "t.pftrace", "--summary", "summary.json", *flags]
        prefix = [
            *(joining(cgroup) if cgroup else []),
            *(within(inside) if inside else []),
            *prefix,
        ]
        self.process = spawn(list(map(str, prefix + words)), cwd=self.folder, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _end(self.process)

    def wait_until_recording(self):
        self.wait_for(RECORDING)

    def wait_for(self, message, times=1):
        deadline = time.monotonic() + TIMEOUT
        while len(re.findall(message, self._stderr)) < times:
            left = max(0, deadline - time.monotonic())
            assert select.select([self.process.stderr], [], [], left)[0], "the tracer hangs"
            more = os.read(self.process.stderr.fileno(), 4096)
            assert more, f"the tracer ended too soon: {self._stderr.decode()}"
            self._stderr += more

    def switch(self, number, acknowledgement, times):
        """Sends a signal, and waits until the tracer has said that many times what it did."""
        self.process.send_signal(number)
        self.wait_for(b"bpftrace-py: " + acknowledgement, times)

    def stop(self, signal=signal.SIGINT):
        os.kill(children(self.process.pid)[0] if self._inside else self.process.pid, signal)
        return self.wait()

    def wait(self, status=0):
        """For a capture that ends by itself."""
        stdout, stderr = self.process.communicate(timeout=TIMEOUT)
        stderr = self._stderr.decode() + stderr
        assert self.process.returncode == status, stderr
        return Run(self.folder, status, stdout, stderr)


def attach(*flags, **options):
    """Returns once the tracer records. `inside` is a process whose namespaces it is to run in."""
    with contextlib.ExitStack() as on_failure:
        capture = on_failure.enter_context(Capture(*flags, **options))
        capture.wait_until_recording()
        on_failure.pop_all()
    return capture


_probes_by_inode = {}


def _probe_places(path):
    """The semaphores, the evaluation loop of 3.8 to 3.10, and whether they move with the file."""
    file = os.stat(path)
    key = file.st_dev, file.st_ino
    if key not in _probes_by_inode:
        words = ["readelf", "-hnW", "--dyn-syms", path]
        text = subprocess.check_output(words, text=True, env={"LC_ALL": "C"})
        found = dict(re.findall(r"Name: function__(\w+)\n.*Semaphore: (\w+)", text))
        addresses = [int(found[name], 16) for name in ("entry", "return") if name in found]
        at, size = re.search(r": (\w+) +(\w+) FUNC .* _PyEval_EvalFrameDefault\n", text).groups()
        loop = int(at, 16), 0 if " Py_Version\n" in text else int(size, 0)
        _probes_by_inode[key] = addresses, loop, bool(re.search(r"Type: +DYN", text))
    return _probes_by_inode[key]


def _probe_state(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    for span in re.findall(r"^(\S+) \S+ 0+ .*/(?:lib)?python3[^/\n]*$", maps, re.MULTILINE):
        start, end = (int(address, 16) for address in span.split("-"))
        path = f"/proc/{pid}/map_files/{start:x}-{end:x}"
        addresses, loop, moves = _probe_places(path)
        if addresses:
            at, size = loop[0] + start * moves, loop[1]
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory, open(path, "rb") as file:
                code = os.pread(memory.fileno(), size, at)
                original = os.pread(file.fileno(), size, at - start)
                words = [os.pread(memory.fileno(), 2, at + start * moves) for at in addresses]
            changed = 0 if code == original else sum(map(int.__ne__, code, original))
            return struct.unpack("HH", b"".join(words)), changed
    raise AssertionError(f"process {pid} maps no Python with function probes")


def breakpoints(pid):
    """On 3.8 to 3.10: how many bytes of the evaluation loop aren't as in the file."""
    return _probe_state(pid)[1]


def is_attaching(tracer):
    """The keeper has a process's memory open from before it arms it until it has reported it."""
    for pid in descendants(tracer.pid):
        if status(pid)["Name"] == "bpy-keeper":
            try:
                return any(fd.readlink().name == "mem" for fd in Path(f"/proc/{pid}/fd").iterdir())
            except FileNotFoundError:
                return True
    raise AssertionError("the capture has no keeper")


def semaphores(pid):
    """Those of function__entry and function__return: (0, 0) unless native probes are armed.

    Before 3.15 they stay at 0, so breakpoints in the evaluation loop count as 1.
    """
    counts, changed = _probe_state(pid)
    return tuple(count or min(changed, 1) for count in counts)
