"""Runs the tracer."""

import functools
import json
import os
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from perfetto import calls_of, outline, read_slices
from rig import TRACER

TIMEOUT = int(os.environ.get("TEST_TIMEOUT", 120))
# Leaves out what the interpreter and its site-packages run at start-up.
OWN_CODE = "origin==user, not file==<*>"


def command_line(command, *flags, tracer=TRACER):
    words = [tracer, "-o", "t.pftrace", "--summary", "summary.json", *flags, "--", *command]
    return list(map(str, words))


@dataclass
class Run:
    folder: Path
    status: int
    stdout: str = ""
    stderr: str = ""

    @property
    def trace(self):
        return self.folder / "t.pftrace"

    @functools.cached_property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @functools.cached_property
    def parts(self):
        """The slices of each file, of a capture that lost nothing."""
        paths = [self.folder / name for name in self.summary["files"]]
        parts = list(map(read_slices, paths))
        losses = [self.summary[key] for key in ("lost_events", "lost_returns", "lost_records")]
        assert losses == [0, 0, 0], self.stderr
        assert sum(len(calls_of(part)) for part in parts) == self.summary["calls"]
        assert sum(path.stat().st_size for path in paths) == self.summary["bytes"]
        return parts

    @property
    def trees(self):
        """The outline of the calls in each file."""
        return [outline(calls_of(part)) for part in self.parts]

    @property
    def slices(self):
        """The calls in its one file."""
        assert self.summary["files"] == [self.trace.name]
        return calls_of(self.parts[0])

    def named(self, category):
        return [s.name for s in self.parts[0] if s.category == category]

    def message(self):
        """The only one that the tracer gave."""
        assert self.stderr.startswith("bpftrace-py: ")
        assert self.stderr.count("\nbpftrace-py: ") == 0, self.stderr
        return self.stderr.removeprefix("bpftrace-py: ")


def run(words, status=0, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    options.setdefault("timeout", TIMEOUT)
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return Run(Path.cwd(), done.returncode, done.stdout, done.stderr)


def trace_command(command, *flags, **options):
    return run(command_line(command, *flags), **options)


def source_flags(source, filter):
    return ["--probes", source.probes, *(["--filter", filter] if filter else [])]


def trace(source, *arguments, filter=OWN_CODE, **options):
    """Runs the source's interpreter, and checks that every process was on the source's probes."""
    result = trace_command(
        [source.python.path, *arguments], *source_flags(source, filter), **options
    )
    assert {process["probes"] for process in result.summary["processes"]} == {source.probes}
    assert result.summary["skipped"] == []
    return result


def spawn(words, **options):
    pipe = subprocess.PIPE
    return subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options)


def start(source, *arguments, filter=OWN_CODE):
    """As trace(), for a test that talks to the program over its standard streams."""
    return spawn(command_line([source.python.path, *arguments], *source_flags(source, filter)))


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=TIMEOUT)
    assert process.returncode == status, stderr
    return Run(Path.cwd(), status, stdout, stderr)


def call_number(name):
    source = f"#include <sys/syscall.h>\nSYS_{name}"
    return run(["gcc", "-E", "-P", "-"], input=source).stdout.split()[-1]


def hidden(path):
    return ["unshare", "--mount", "sh", "-ec", f'mount -t tmpfs tmpfs {path}; exec "$@"', "sh"]


def write(path, text=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tree(text))
    if text.lstrip().startswith("#!"):
        path.chmod(0o755)
    return path


def tree(text):
    return textwrap.dedent(text).lstrip("\n")


def wait_until(condition, timeout=TIMEOUT, pause=0.01):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def stat_fields(pid):
    """From the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def recorder_of(pid):
    """The child of a privileged tracer that has a session of its own."""
    return next(child for child in children(pid) if int(stat_fields(child)[3]) == child)


def wait_until_idle(pid):
    wait_until(lambda: stat_fields(pid)[0] == "S")
