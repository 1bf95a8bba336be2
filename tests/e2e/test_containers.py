"""Targets, and tracers, that see other files, pids and users than the host does."""

import shutil
from pathlib import Path

import pytest
from attaching import answering, ask, attach, inner_pid, namespace, within
from harness import tree
from perfetto import outlines
from rig import PROGRAMS, RIG, both_sources, sources

ANOTHER_USER = ["setpriv", "--reuid=4321", "--regid=4322", "--clear-groups", "--no-new-privs"]
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]
ROOTLESS = [*ANOTHER_USER, "unshare", "--map-root-user"]
TREES = {
    tree("""
        <module> [cut both]
          serve [cut both]
            work
              leaf
        """): 1,
    "work\n  leaf\n  leaf\n": 1,
    tree("""
        <module> [cut both]
          serve [cut both]
            work
              leaf
              leaf
              leaf
        """): 1,
}


def check(process, probes, inside=None):
    """Twice, since a second capture finds what the first left."""
    pid = inner_pid(process.python_pid) if inside else process.python_pid
    flags = ["--pid", pid, "--probes", probes, "-f", "module==answers"]
    for _ in range(2):
        with attach(*flags, inside=inside) as capture:
            for request in "call 1", "thread 2", "fork 3":
                assert ask(process, request) == "done"
            result = capture.stop()
        assert ask(process, "call 4") == "done"

        assert outlines(result.slices) == TREES
        assert (result.slices[0].pid, result.slices[0].tid) == (pid, pid)
        assert [p["probes"] for p in result.summary["processes"]] == [probes] * 2
        assert {p["pid"] for p in result.summary["processes"]} == {s.pid for s in result.slices}
        assert result.summary["skipped"] == []
    assert process.communicate() == ("", "")
    assert process.returncode == 0


def check_image(image, python, probes, rootless):
    """On a read-only overlay, as a container's root is. It has no /tmp, /dev or /proc."""
    for name in "layer", "root":
        Path(name).mkdir()
    shutil.copy(PROGRAMS / "answers.py", "layer")
    mount = 'mount -t overlay -o "ro,lowerdir=layer:$0" overlay root; exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-ec", mount, image]
    prefix += [*(ROOTLESS if rootless else ["unshare"]), "--pid", "--net", "--fork", "--root=root"]
    with answering(python, prefix, "/answers.py") as process:
        check(process, probes)


@both_sources
@pytest.mark.parametrize(
    "prefix", [ANOTHER_USER, OWN_PIDS, ROOTLESS], ids=["another-user", "own-pids", "own-users"]
)
def test_isolated_target(source, prefix):
    script = shutil.copy(PROGRAMS / "answers.py", Path.cwd())
    with answering(source.python.path, prefix, script) as process:
        check(process, source.probes)


def check_debian(source, rootless):
    python = f"/usr/bin/{source.python.path.name}"
    check_image(RIG / source.python.name, python, source.probes, rootless)


@sources("debian-3.9-native", "debian-3.13-bridge")
def test_container(source):
    check_debian(source, rootless=False)


@sources("debian-3.9-native", "debian-3.15-native", "debian-3.9-bridge", "debian-3.14-bridge")
def test_rootless_container(source):
    check_debian(source, rootless=True)


@both_sources
@pytest.mark.parametrize("prefix", [[], OWN_PIDS], ids=["beside", "below"])
def test_tracer_in_a_container(source, prefix):
    with namespace() as init, answering(source.python.path, within(init) + prefix) as process:
        check(process, source.probes, inside=init)
