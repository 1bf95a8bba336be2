"""--cgroup, --unit, --all and list. The last two only ever see a pid namespace of the test's."""

import contextlib
import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest
from attaching import (
    Capture,
    answer,
    answering,
    ask,
    attach,
    bridge_mappings,
    descendants,
    inner_pid,
    is_attaching,
    joining,
    namespace,
    own_cgroup,
    semaphores,
    status,
    target,
    wait_until_empty,
    within,
)
from harness import run, stat_fields, wait_until, write
from perfetto import group, outline, outlines
from rig import PROGRAMS, PYTHONS, TRACER, UNSUPPORTED, sources

NATIVE = PYTHONS["debian-3.9"].path
NO_PROBES = PYTHONS["conda-3.13"].path
WORK = ["-f", "module==answers, func==work or func==leaf"]
OWN_PIDS = ["unshare", "--pid", "--fork"]


@pytest.fixture
def cgroup(stack):
    return stack.enter_context(own_cgroup())


@pytest.fixture
def init(stack):
    return stack.enter_context(namespace())


@pytest.fixture
def start(stack):
    return lambda python, prefix=(): stack.enter_context(answering(python, prefix))


def make(cgroup):
    cgroup.mkdir(parents=True)
    return cgroup


def move(process, cgroup):
    (cgroup / "cgroup.procs").write_text(str(process.python_pid))


def call(*processes):
    """The first makes one call to leaf(), the second two, and so on."""
    for count, process in enumerate(processes, 1):
        assert ask(process, f"call {count}") == "done"


def work(count):
    return "work\n" + "  leaf\n" * count


def trees(result):
    return {pid: outline(slices) for pid, slices in group(result.slices, "pid").items()}


def traced(result):
    return {process["pid"]: process["probes"] for process in result.summary["processes"]}


def wait_until_armed(capture, process):
    wait_until(lambda: all(semaphores(process.python_pid)))
    wait_until(lambda: not is_attaching(capture.process))


def wakeups(pid):
    wait_until(lambda: stat_fields(pid)[0] == "S")
    return status(pid)["voluntary_ctxt_switches"]


@contextlib.contextmanager
def untouched(*processes):
    """They aren't so much as woken."""
    pids = [process.python_pid for process in processes]
    before = list(map(wakeups, pids))
    yield
    assert list(map(wakeups, pids)) == before
    assert not any(map(bridge_mappings, pids))


@contextlib.contextmanager
def never_armed(process):
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.002):
            seen.add(semaphores(process.python_pid))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert seen | {semaphores(process.python_pid)} == {(0, 0)}


def test_pid_leaves_a_bystander_alone(start):
    chosen, bystander = start(NATIVE), start(NATIVE)
    with never_armed(bystander), attach("--pid", chosen.pid, *WORK) as capture:
        call(chosen, bystander)
        result = capture.stop()
    assert trees(result) == {chosen.pid: work(1)}


@pytest.mark.parametrize("form", ["mounted", "proc", "unit", "unit.service"])
def test_cgroup_takes_all_below_it_and_nothing_beside_it(start, cgroup, form):
    unit = make(cgroup / f"some.slice/{cgroup.name}-web.service")
    member = start(NATIVE, joining(unit))
    nested = start(PYTHONS["shared-3.9"].path, joining(make(unit / "a/b")))
    outsider = start(NATIVE, joining(make(unit.with_name(unit.name + "2"))))
    flags = {
        "mounted": ["--cgroup", unit],
        "proc": ["--cgroup", Path(f"/proc/{member.pid}/cgroup").read_text().split("0::")[1][:-1]],
        "unit": ["--unit", unit.stem],
        "unit.service": ["--unit", unit.name],
    }
    with never_armed(outsider), attach(*flags[form], *WORK) as capture:
        call(member, nested, outsider)
        result = capture.stop()

    assert trees(result) == {member.pid: work(1), nested.pid: work(2)}
    assert traced(result) == {member.pid: "native", nested.pid: "native"}
    assert result.summary["skipped"] == []
    assert semaphores(member.pid) == semaphores(nested.pid) == (0, 0)


@sources("debian-3.9-native", "debian-3.15-native")
def test_later_starter_and_its_fork(start, cgroup, source):
    with attach("--cgroup", cgroup, "-f", "module==answers") as capture:
        outsider = start(source.python.path)
        with never_armed(outsider):
            later = start(source.python.path, joining(make(cgroup / "new")))
            wait_until_armed(capture, later)
            call(later, outsider)
            assert ask(later, "fork 3") == "done"
            result = capture.stop()

    # Whether the first two calls are cut at the start depends on how soon it was found.
    parent = [s for s in result.slices if s.pid == later.pid]
    assert [(s.function, s.depth) for s in parent] == [
        ("<module>", 0),
        ("serve", 1),
        ("work", 2),
        ("leaf", 3),
    ]
    assert outlines(s for s in result.slices if s.pid != later.pid) == {
        "<module> [cut both]\n  serve [cut both]\n    work\n" + "      leaf\n" * 3: 1
    }


def test_moving_in_and_out(start, cgroup):
    inside, outside = make(cgroup / "in"), make(cgroup / "out")
    comer, leaver = start(NATIVE, joining(outside)), start(NATIVE, joining(inside))
    with attach("--cgroup", inside, *WORK) as capture:
        call(leaver, comer)
        move(comer, inside)
        move(leaver, outside)
        wait_until_armed(capture, comer)
        wait_until(lambda: semaphores(leaver.pid) == (0, 0))
        call(leaver, comer)
        move(leaver, inside)
        wait_until_armed(capture, leaver)
        assert ask(leaver, "call 3") == "done"
        result = capture.stop()
    assert trees(result) == {leaver.pid: work(1) + work(3), comer.pid: work(2)}


@pytest.mark.parametrize("flag", ["--cgroup", "--unit"])
def test_restart_is_followed(start, cgroup, flag):
    unit = make(cgroup / f"{cgroup.name}.service")
    old = start(NATIVE, joining(unit))
    with attach(flag, unit if flag == "--cgroup" else unit.name, *WORK) as capture:
        call(old)
        old.communicate()
        wait_until_empty(unit)
        unit.rmdir()
        new = start(NATIVE, joining(make(unit)))
        wait_until_armed(capture, new)
        assert ask(new, "call 2") == "done"
        result = capture.stop()
    assert trees(result) == {old.pid: work(1), new.pid: work(2)}


def test_python_without_probes_is_skipped_under_native(start, cgroup):
    native, other = start(NATIVE, joining(cgroup)), start(NO_PROBES, joining(cgroup))
    with untouched(other), attach("--cgroup", cgroup, "--probes=native", *WORK) as capture:
        call(native)
        result = capture.stop()
    (skipped,) = result.summary["skipped"]
    assert trees(result) == {native.pid: work(1)}
    assert (skipped["pid"], skipped["executable"]) == (other.pid, str(NO_PROBES.resolve()))
    assert skipped["python"].startswith("3.13.")
    assert "--probes auto" in skipped["reason"]
    assert "--probes auto" in result.stderr

    with attach("--cgroup", cgroup, "--probes", "auto", *WORK) as capture:
        call(native, other)
        result = capture.stop()
    assert trees(result) == {native.pid: work(1), other.pid: work(2)}
    assert traced(result) == {native.pid: "native", other.pid: "bridge"}
    assert result.summary["skipped"] == []


def test_later_starter_on_the_bridge(stack, cgroup):
    script = write(
        "later.py",
        f"""
        import sys, time
        sys.path.append({str(PROGRAMS)!r})
        from hooks import hooked

        while not hooked(): time.sleep(0.01)
        import answers
        """,
    )
    with attach("--cgroup", cgroup, "--probes", "auto", *WORK) as capture:
        later = stack.enter_context(answering(NO_PROBES, joining(cgroup), script))
        call(later)
        result = capture.stop()
    assert trees(result) == {later.pid: work(1)}
    assert traced(result) == {later.pid: "bridge"}


@pytest.mark.parametrize("flag", ["--cgroup", "--unit"])
def test_no_such_cgroup(cgroup, flag):
    name = cgroup / "absent" if flag == "--cgroup" else f"{cgroup.name}-absent"
    with Capture(flag, name) as capture:
        assert str(name) in capture.wait(status=1).message()


def test_all_is_the_tracers_pid_namespace_and_those_below(start, init):
    beside, below = start(NATIVE, within(init)), start(NATIVE, within(init) + OWN_PIDS)
    other, outsider = start(NO_PROBES, within(init)), start(NATIVE)
    with never_armed(outsider), untouched(other), attach("--all", *WORK, inside=init) as capture:
        later = start(PYTHONS["debian-3.15"].path, within(init))
        wait_until_armed(capture, later)
        call(beside, below, later, outsider)
        result = capture.stop()

    pids = [inner_pid(process.python_pid) for process in (beside, below, later)]
    assert trees(result) == {pid: work(count) for count, pid in enumerate(pids, 1)}
    assert traced(result) == dict.fromkeys(pids, "native") | {inner_pid(other.python_pid): "sample"}


def test_all_with_the_bridge(start, init):
    native, other = start(NATIVE, within(init)), start(NO_PROBES, within(init))
    outsider = start(NO_PROBES)
    with untouched(outsider), attach("--all", "--probes", "auto", *WORK, inside=init) as capture:
        call(native, other)
        result = capture.stop()

    first, second = inner_pid(native.python_pid), inner_pid(other.python_pid)
    assert trees(result) == {first: work(1), second: work(2)}
    assert traced(result) == {first: "native", second: "bridge"}


def listed(init):
    processes = json.loads(run([*within(init), TRACER, "list", "--json"]).stdout)["processes"]
    by_pid = {process.pop("pid"): process for process in processes}
    assert len(by_pid) == len(processes)
    return by_pid


def test_list_says_how_each_python_would_be_traced(stack, start, init):
    expected = {"debian-3.9": "native", "shared-3.9": "native", "debian-3.15": "native"}
    expected |= {"system": "bridge", "shared-3.13": "bridge", "conda-3.14t": "bridge"}
    running = {name: start(PYTHONS[name].path, within(init)) for name in expected}
    echo = "import os\nwhile True: os.write(1, os.read(0, 1))"
    old = stack.enter_context(target([*within(init), UNSUPPORTED.path, "-c", echo]))
    impostor = stack.enter_context(target([*within(init), shutil.copy("/bin/cat", "./python3")]))
    assert ask(old) == ask(impostor) == ""
    start(NATIVE)

    with untouched(*running.values()):
        rows = listed(init)
        table = run([*within(init), TRACER, "list"]).stdout
    lines = {
        int(words[0]): words for words in map(str.split, table.splitlines()) if words[0].isdigit()
    }
    assert lines.keys() == rows.keys()

    for name, process in running.items():
        pid = inner_pid(process.python_pid)
        row = rows.pop(pid)
        assert row["python"].startswith(f"3.{PYTHONS[name].minor}.")
        assert row["executable"] == str(PYTHONS[name].path.resolve())
        assert "answers.py" in row["command"]
        assert (row["probes"], row.get("reason")) == (expected[name], None)
        assert {row["python"], row["probes"]} <= set(lines[pid])
    (row,) = rows.values()
    assert row["executable"] == str(UNSUPPORTED.path.resolve())
    assert "probes" not in row
    assert "3.8" in row["reason"]


def test_list_names_units_and_containers(start, cgroup, init):
    docker = f"docker-{'0123456789abcdef' * 4}.scope"
    places = {
        "plain": (None, None),
        "outer.service/web.service/workers": ("web.service", None),
        docker: (docker, "0123456789ab"),
    }
    expected = {}
    for path, names in places.items():
        process = start(NATIVE, joining(make(cgroup / path)) + within(init))
        expected[inner_pid(process.python_pid)] = names
    pid = start(NATIVE, joining(cgroup / "plain") + within(init) + OWN_PIDS).python_pid
    expected[inner_pid(pid)] = None, str(Path(f"/proc/{pid}/ns/pid").readlink())

    rows = listed(init)
    assert {pid: (row.get("unit"), row.get("container")) for pid, row in rows.items()} == expected
    table = run([*within(init), TRACER, "list"]).stdout
    assert "web.service" in table
    assert "0123456789ab" in table


def test_list_of_nothing(init):
    assert listed(init) == {}


def test_all_finds_a_fork_that_came_before_its_parent_was_seen(init, stack):
    """The keeper is kept from looking until the fork has been made."""
    script = write("x.py", "import os\nif not os.fork(): print(flush=True)\ninput()")
    with attach("--all", inside=init) as capture:
        tracer = descendants(capture.process.pid)
        for pid in tracer:
            os.kill(pid, signal.SIGSTOP)
        process = stack.enter_context(target([*within(init), NATIVE, script]))
        answer(process)
        for pid in [*tracer, capture.process.pid]:
            os.kill(pid, signal.SIGCONT)
        family = descendants(process.pid)
        wait_until(lambda: all(all(semaphores(pid)) for pid in family))
        wait_until(lambda: not is_attaching(capture.process))
        assert sorted(traced(capture.stop())) == sorted(map(inner_pid, family))
