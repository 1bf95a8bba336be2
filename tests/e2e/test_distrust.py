"""A traced process can spoil its own part of the trace, and nothing else."""

import ctypes
import itertools
import math
import mmap
import os
import random
import struct
from pathlib import Path

import pytest
from attaching import status
from harness import call_number, children, command_line, recorder_of, run, trace_command, write
from perfetto import calls_of, group, outline, read_slices
from reading import tool
from rig import PROGRAMS, PYTHONS, RIG, ROOT, both_sources
from scenes import scene

PYTHON = PYTHONS["conda-3.13"].path
HONEST = """
    import os, subprocess, sys
    def leaf(): pass
    leaf()
    print(os.getpid(), subprocess.run([word.format(os.getpid()) for word in sys.argv[1:]]).returncode)
    __import__("time").sleep(0.3)
    leaf()
    """


def beside_an_honest_process(command, *flags, **options):
    honest = [PYTHON, write("honest.py", HONEST)]
    result = trace_command([*honest, *command], *flags, **options)
    pid, exit_status = map(int, result.stdout.split())
    slices = group(read_slices(result.trace), "pid")
    assert outline(calls_of(slices.pop(pid))) == "<module>\n  leaf\n  leaf\n"
    assert exit_status == 0
    return result, slices


@pytest.mark.parametrize(
    ("way", "filter"),
    [
        ("depths", "none"),
        *itertools.product(["messages", "buffers", "shrinks"], ["depth<=200", "duration>0"]),
    ],
)
def test_a_bridge_that_lies(way, filter):
    command = [PYTHON, PROGRAMS / "hostile.py", way, "{}", filter]
    flags = ["-f", "module==honest or (module==hostile and func==<module>)"]
    flags += ["--ring-size=256KiB"] if way == "depths" else ["-f", filter]
    flags += ["--events=+async,+c,+audit"] * (way == "messages")
    result, others = beside_an_honest_process(command, *flags)

    assert set(others) == {(result.summary["processes"] + result.summary["skipped"])[1]["pid"]}
    assert way != "depths" or result.summary["lost_events"]
    assert way != "messages" or result.summary["unnamed_calls"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HOSTILE_SEEDS", 2))))
def test_a_bridge_that_sends_well_formed_nonsense(seed):
    command = [PYTHON, PROGRAMS / "hostile.py", "streams", "{}", seed]
    flags = ["-f", "module==honest or (module==hostile and func==<module>)"]
    flags += ["--events=+async,+c,+requests,+memory"] if seed % 2 else []
    result, others = beside_an_honest_process(command, *flags)

    [slices] = others.values()
    assert {f"lie{id} (lie)" for id in range(500, 520)} <= {call.name for call in calls_of(slices)}
    for view in ["--tree", *["--requests", "--memory"] * (seed % 2)]:
        assert tool("report", result.trace, view).stdout
    assert seed % 2 == 0 or (result.summary["requests"] and result.summary["allocations"])


@pytest.mark.parametrize("kind", ["memfd", "anonymous"])
def test_memory_that_a_process_may_only_read_is_not_written_for_it(kind, stack):
    source = '#include <stdio.h>\n#include "batch.h"\nint main() { printf("%zu %llu", sizeof(struct shared_buffers), view_bytes(0)); }'
    run(["gcc", f"-I{ROOT}/include", "-xc", "-", "-o", "size"], input=source)
    size, view = (
        math.ceil(int(word) / mmap.PAGESIZE) * mmap.PAGESIZE
        for word in run(["./size"]).stdout.split()
    )
    if kind == "memfd":
        stack.callback(os.close, fd := os.memfd_create("ours"))
        os.ftruncate(fd, size)
        memory, name = mmap.mmap(fd, size), f"fd/{fd}"
    else:
        memory = mmap.mmap(-1, size)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        name = f"map_files/{start:x}-{start + size:x}"
    trace_command(
        [PYTHON, PROGRAMS / "hostile.py", "borrows", 0, 0],
        *["-f", "func==nothing", "--events=python"],
        input=f"/proc/{os.getpid()}/{name} {view}",
    )
    assert memory[:4096] == bytes(4096)


def sections(image):
    """Where each section's header is, by name."""
    start, (count, names) = (
        struct.unpack_from("Q", image, 40)[0],
        struct.unpack_from("HH", image, 60),
    )
    text = struct.unpack_from("Q", image, start + 64 * names + 24)[0]
    places = [start + 64 * index for index in range(count)]
    name_of = lambda at: image[text + struct.unpack_from("I", image, at)[0] :][:40].split(b"\0")[0]  # noqa: E731
    return {name_of(at).decode(): at for at in places}


def spoil(image, how):
    """The kernel and the dynamic loader read none of this, so the program still runs."""
    headers, chance = sections(image), random.Random(how)
    if how == "a billion sections":
        struct.pack_into("H", image, 60, 0)
        struct.pack_into("Q", image, headers[""] + 32, 10**9)
    elif how.startswith("."):
        struct.pack_into("Q", image, headers[how] + 32, 60 << 30)
    elif how == "notes":
        start, size = struct.unpack_from("QQ", image, headers[".note.stapsdt"] + 24)
        image[start : start + size] = chance.randbytes(size)
    else:
        for at in headers.values():
            image[at + chance.randrange(64)] = chance.randrange(256)


@pytest.mark.parametrize(
    "how",
    ["a billion sections", ".shstrtab", ".dynsym", ".dynstr", ".rodata", "notes", "1", "2", "3"],
)
def test_a_malformed_executable(how):
    image = bytearray(PYTHONS["debian-3.9"].path.read_bytes())
    spoil(image, how)
    Path("python").write_bytes(image)
    os.chmod("python", 0o755)
    os.truncate("python", 70 << 30)  # sparse, so that the false sizes seem to fit

    command = ["env", f"PYTHONHOME={RIG}/debian-3.9/usr", "./python", "-c", "pass"]
    beside_an_honest_process(command, "-f", "module==honest")


def capabilities(pid):
    fields = status(pid)
    assert fields["NoNewPrivs"] == "1"
    names = run(["capsh", f"--decode={fields['CapPrm']}"]).stdout.strip().partition("=")[2]
    return set(names.replace("cap_", "").split(","))


@both_sources
@pytest.mark.parametrize("flags", [[], ["--embed-source"]])
def test_each_process_keeps_only_the_capabilities_that_it_needs(source, flags):
    reading = {"sys_ptrace", "dac_override", "kill", "bpf", "checkpoint_restore"}
    reading |= {"setuid", "setgid"} if flags else set()
    with scene(source, "launch", "leaf()", *flags) as running:
        client = running.capture.process.pid
        recorder = recorder_of(client)
        assert capabilities(client) == {"kill", "dac_override"}
        assert capabilities(recorder) == reading
        assert capabilities(children(recorder)[0]) == reading | {"sys_admin", "sys_nice"}
        for key in "CapPrm", "NoNewPrivs":
            assert status(children(client)[0])[key] == status(os.getpid())[key]
        running.go_on()
        assert outline(running.finish().slices) == "leaf\n"


def test_capabilities_that_cannot_be_given_up_are_warned_of():
    words = command_line([PYTHON, write("x.py", "def leaf(): pass\nleaf()")], "-f", "func==leaf")
    script = write("start.py", f"import os; os.execv({words[0]!r}, {words})")
    result = run([PYTHON, PROGRAMS / "sandboxed.py", call_number("capset"), script, "refuse"])
    assert "warning: this process couldn't give up root's privileges" in result.stderr
    assert list(result.summary["warnings"]) == ["kept_privileges"]
    assert outline(result.slices) == "leaf\n"
