"""The bridge searches a process's libraries, but never waits on a loader that can't answer."""

import shutil

import pytest
from attaching import answer, ask, attach, target
from harness import run, write
from perfetto import outline
from rig import PROGRAMS, sources

PROGRAM = """
import ctypes, os
library, path = ctypes.CDLL("./locks.so"), b"./copy.so"
start_listing, start_loading = library.start_listing, library.start_loading
def leaf(): pass
{before}
os.write(1, b"%d\\n" % os.getpid())
while os.read(0, 100): leaf(); {each}; os.write(1, b"done\\n")
os._exit(0)
"""
bridges = sources("conda-3.9-bridge", "conda-3.13-bridge", "debian-3.13-bridge")


@pytest.fixture(autouse=True)
def libraries(folder):
    run(["gcc", "-shared", "-fPIC", PROGRAMS / "loader_locks.c", "-olocks.so"])
    shutil.copy("locks.so", "copy.so")


def capture_one_call(source, *flags, **parts):
    with target([source.python.path, write("x.py", PROGRAM.format(**parts))]) as process:
        with attach("--pid", int(answer(process)), "-f", "func==leaf", *flags) as capture:
            assert ask(process, "") == "done"
            result = capture.stop()
        assert ask(process, "") == "done"
    assert outline(result.slices) == "leaf\n"
    return set(result.summary["warnings"])


@bridges
@pytest.mark.parametrize("events", ["python", "+memory"])
def test_a_fork_that_was_left_with_the_list_of_libraries_locked(source, events):
    """Untraced, it can still open a library that it has."""
    before = "start_listing()\nif os.fork(): os.wait(); os._exit(0)"
    warnings = capture_one_call(source, "--events", events, before=before, each="ctypes.CDLL(None)")
    assert warnings == ({"unhooked_allocators"} if "memory" in events else set())


@bridges
@pytest.mark.parametrize("stay", ["start_loading(path)", "start_listing()"])
def test_a_thread_that_stays_in_the_loader(source, stay):
    assert capture_one_call(source, before=stay, each="pass") == set()
