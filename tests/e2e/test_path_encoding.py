"""Native probes record code whose path or module name can't be decoded, and raise nothing."""

import os
import shutil

import pytest
from attaching import answer, ask, attach, joining, own_cgroup, target
from harness import trace_command, write
from perfetto import outline
from rig import PROGRAMS, PYTHONS, sources

OLD, NEW = PYTHONS["debian-3.9"].path, PYTHONS["debian-3.15"].path
LATIN = os.fsdecode(b"caf\xe9")
SCRIPT = "def leaf(): print('ran')\nleaf()\n"
ONLY_LEAF = ["--probes=native", "-f", "func==leaf"]
native = sources("debian-3.9-native", "debian-3.15-native")


@pytest.fixture(autouse=True)
def scripts(folder, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    for name in LATIN, "café":
        write(f"{name}/x.py", SCRIPT)
        write(f"{name}/__init__.py")


@pytest.mark.parametrize(
    "command",
    [
        [OLD, f"{LATIN}/x.py"],
        ["env", "-C", LATIN, OLD, "x.py"],
        ["env", "LC_ALL=C", "PYTHONUTF8=0", OLD, "café/x.py"],
        [NEW, "-um", f"{LATIN}.x"],
    ],
    ids=["script", "folder", "locale", "module"],
)
def test_a_script_in_a_folder_whose_name_is_latin_1(command):
    result = trace_command(command, *ONLY_LEAF)
    assert (result.stdout, outline(result.slices)) == ("ran\n", "leaf\n")


@native
def test_a_name_that_is_first_reached_in_the_capture(source):
    """An exception that is on its way, into a generator or out of a call, stays what it was."""
    write(
        f"{LATIN}/later.py",
        """
        def fail(): raise KeyError
        def steps():
            try: yield
            except KeyError: yield "thrown"
        def main():
            try: fail()
            except KeyError: print("caught")
            generator = steps()
            next(generator)
            print(generator.throw(KeyError))
            next(generator, None)
        """,
    )
    script = write("main.py", f"__import__({LATIN!r} + '.later').later.main()")
    result = trace_command(
        [source.python.path, script], "--probes=native", "-f", "file==*/later.py"
    )
    assert result.stdout == "caught\nthrown\n"
    assert outline(result.slices) == "<module>\nmain\n  fail\n" + "  steps\n" * 3


@native
def test_the_name_of_an_import(source):
    script = write("main.py", f"def main(): __import__({LATIN!r}); import café\nmain()")
    only_main = ["-f", "func==main, module==main"]
    result = trace_command([source.python.path, script], "--probes=native", *only_main)
    assert result.named("import") == ["import caf\ufffd", "import café"]


def test_programs_that_inherit_the_probes_in_a_cgroup(stack):
    """They are armed from their first call, whenever the keeper gets to them."""
    script = f"""
        import subprocess, sys
        print(flush=True)
        input()
        subprocess.run([sys.executable, {LATIN!r} + "/x.py"], check=True)
        """
    cgroup = stack.enter_context(own_cgroup())
    with target([*joining(cgroup), OLD, write("main.py", script)]) as process:
        answer(process)
        with attach("--cgroup", cgroup) as capture:
            assert (ask(process), process.wait()) == ("ran", 0)
            capture.stop()


def test_at_attach():
    shutil.copy(PROGRAMS / "answers.py", LATIN)
    with target([OLD, f"{LATIN}/answers.py"]) as process:
        assert answer(process) == "ready"
        with attach("--pid", process.pid, *ONLY_LEAF) as capture:
            assert ask(process, "call 3") == "done"
            assert outline(capture.stop().slices) == "leaf\n" * 3
