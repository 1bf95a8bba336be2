"""What can't be attached to gets one message, and the process is left as it was."""

import contextlib
import os
import signal
import time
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
    joining,
    own_cgroup,
    status,
    target,
    threads,
)
from harness import OWN_CODE, call_number, run, stat_fields, wait_until, write
from perfetto import outline
from rig import PROGRAMS, PYTHONS, TRACER, UNSUPPORTED
from test_attach import SERVING, wait_until_asleep, work

BRIDGED = PYTHONS["conda-3.13"].path
NATIVE = PYTHONS["debian-3.9"].path
ANSWERS = PROGRAMS / "answers.py"


def refusal(pid, *flags):
    """The message. An earlier trace is kept."""
    write("t.pftrace", "earlier")
    message = run([TRACER, "-o", "t.pftrace", "-d", "10s", "--pid", pid, *flags], 1).message()
    assert Path("t.pftrace").read_text() == "earlier"
    return message


def assert_untouched(process):
    assert bridge_mappings(process.pid) == 0
    assert ask(process, "call 1") == "done"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--pid", "x"], "--pid takes process ids"),
        (["--pid", "0"], "--pid takes process ids"),
        (["--pid", "-1"], "--pid takes process ids"),
        (["--pid", "4194305,"], "--pid takes process ids"),
        (["--pid", "99999999999"], "--pid takes process ids"),
        (["--pid", ",".join(map(str, range(4194305, 4195330)))], "up to 1024 processes"),
        (["--pid", "4194305", "--unit", "x"], "--unit can't be given with --pid"),
        (["--cgroup", "nowhere", "--no-children"], "--no-children can't be given with --cgroup"),
        (["--unit", ""], "--unit needs a value"),
    ],
)
def test_usage_errors(flags, expected):
    assert expected in run([TRACER, *flags], 2).message()
    assert os.listdir() == []


def test_a_pid_with_a_command_is_a_launch_that_failed():
    assert "with a command" in run([TRACER, "--pid", "4194305", "--", "true"], 125).message()


def test_a_pid_that_is_gone_leaves_the_others_alone():
    with answering(BRIDGED) as process, target(["true"]) as zombie:
        assert "there is no process 4194305" in refusal(f"{process.pid},4194305")
        wait_until(lambda: stat_fields(zombie.pid)[0] == "Z")
        assert f"there is no process {zombie.pid}" in refusal(zombie.pid)
        assert_untouched(process)


def test_a_pid_that_is_reused_meanwhile():
    """The tracer waits to open its output while the number goes to another Python."""
    script = f"""
        mkfifo t.pftrace input
        {BRIDGED} -c 'input()' <>input & first=$!
        {TRACER} -o t.pftrace --pid $first & tracer=$!
        until grep -q partner /proc/$tracer/wchan; do sleep 0.01; done
        echo 1<>input; wait $first; sleep 0.05
        echo $((first - 1)) >/proc/sys/kernel/ns_last_pid
        {BRIDGED} -c 'input()' <>input & test $! = $first || exit 9
        cat t.pftrace; wait $tracer
        """
    result = run(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script], 1)
    assert "another process has its number" in result.message()


def test_a_thread_id_names_its_process():
    with target([BRIDGED, PROGRAMS / "stands.py"]) as process:
        answer(process)
        tid = max(set(threads(process.pid)) - {process.pid})
        assert f"is a thread of process {process.pid}. Use --pid {process.pid}" in refusal(tid)


def test_another_program_names_its_python_descendants():
    with answering(BRIDGED, ["sh", "-c", '("$@"; :); :', "sh"]) as process:
        message = refusal(process.pid)
        assert f"pid {process.pid} (sh) isn't Python" in message
        assert message.endswith(f"Use --pid {process.python_pid}\n")
        assert bridge_mappings(process.python_pid) == 0
    with target(["cat"]) as process:
        assert "has no descendant that is" in refusal(process.pid)


def test_an_old_python_and_one_without_probes():
    with answering(BRIDGED) as process:
        assert "--probes auto" in refusal(process.pid, "--probes", "native")
        assert_untouched(process)
    with target([UNSUPPORTED.path, "-uc", "print(); input()"]) as process:
        answer(process)
        assert "only CPython 3.8 to 3.15" in refusal(process.pid)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: stat_fields(pid)[0] == "T")
    yield "it is stopped"
    assert stat_fields(pid)[0] == "T"
    os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def debugged(pid):
    with target(["strace", "-o", "/dev/null", "-p", pid]) as strace:
        wait_until(lambda: status(pid)["TracerPid"] == str(strace.pid))
        yield f"under a debugger (strace, pid {strace.pid})"


@pytest.mark.parametrize("obstacle", [stopped, debugged])
def test_only_native_probes_pass_a_stop_or_a_debugger(obstacle):
    with answering(BRIDGED) as process:
        with obstacle(process.pid) as expected:
            assert expected in refusal(process.pid)
        assert_untouched(process)
    with answering(NATIVE) as process:
        with obstacle(process.pid):
            capture = attach("--pid", process.pid, "-f", OWN_CODE)
        with capture:
            ask(process, "call 2")
            assert outline(capture.stop().slices) == SERVING + work(2)


def test_a_frozen_process_thaws_unharmed():
    with own_cgroup() as cgroup, answering(BRIDGED, joining(cgroup)) as process:
        (cgroup / "cgroup.freeze").write_text("1")
        wait_until(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text())
        assert "it is frozen" in refusal(process.pid)
        (cgroup / "cgroup.freeze").write_text("0")
        assert_untouched(process)


@pytest.mark.parametrize("call", ["socketpair", "madvise", "rt_sigreturn"])
def test_a_seccomp_filter_that_forbids_a_call_of_ours(call):
    with target([BRIDGED, PROGRAMS / "sandboxed.py", call_number(call), ANSWERS]) as process:
        answer(process)
        assert f"its seccomp filter forbids {call}" in refusal(process.pid)
        assert_untouched(process)


def test_a_seccomp_filter_that_forbids_something_else():
    with target([BRIDGED, PROGRAMS / "sandboxed.py", call_number("mount"), ANSWERS]) as process:
        answer(process)
        with attach("--pid", process.pid, "-f", "func==leaf") as capture:
            ask(process, "call 2")
            assert outline(capture.stop().slices) == "leaf\n" * 2


@pytest.mark.parametrize(
    ("way", "forbidden"),
    [("poll", "socketpair"), ("poll", "restart_syscall"), ("nanosleep", "socketpair")],
)
def test_an_interrupted_call_resumes_whatever_the_filter_forbids(way, forbidden):
    script = write(
        "x.py", f"sys.argv[1] = {way!r}\nexec(open({str(PROGRAMS / 'blocked.py')!r}).read())"
    )
    with target([BRIDGED, PROGRAMS / "sandboxed.py", call_number(forbidden), script]) as process:
        answer(process)
        wait_until_asleep(process.pid)
        if way == "nanosleep":  # its filter can't be read until that returns
            with attach("--pid", process.pid) as capture:
                process.send_signal(signal.SIGUSR1)
                assert "its seccomp filter forbids socketpair" in capture.wait().stderr
        else:
            if forbidden == "socketpair":
                refusal(process.pid)
            else:
                attach("--pid", process.pid).stop()
            process.send_signal(signal.SIGUSR1)
        assert answer(process) == "undisturbed"


@pytest.mark.parametrize("python", ["conda-3.9", "conda-3.12", "conda-3.14t"])
def test_an_interpreter_that_is_shutting_down(python):
    script = """
        import os
        class Last:
            def __del__(self, read=os.read, write=os.write):
                write(1, b"ready\\n")
                read(0, 1)
        last = Last()
        """
    with target([PYTHONS[python].path, write("x.py", script)]) as process:
        answer(process)
        assert "is shutting down" in refusal(process.pid)
        assert bridge_mappings(process.pid) == 0
        assert (process.communicate("\n"), process.returncode) == (("", ""), 0)


def test_a_process_that_has_no_signal_to_spare():
    script = f"""
        import signal
        for number in signal.SIGURG, signal.SIGWINCH, signal.SIGCONT:
            signal.signal(number, print)
        exec(open({str(ANSWERS)!r}).read())
        """
    with answering(BRIDGED, script=write("x.py", script)) as process:
        assert "handles all of SIGURG, SIGWINCH and SIGCONT" in refusal(process.pid)
        assert_untouched(process)


def test_a_filter_that_the_tracer_cannot_read():
    sandbox = [BRIDGED, PROGRAMS / "sandboxed.py", call_number("swapon")]
    with target([*sandbox, ANSWERS]) as process:
        answer(process)
        wait_until_asleep(process.pid)
        before = status(process.pid)["voluntary_ctxt_switches"]
        words = [str(TRACER), "--pid", str(process.pid)]
        script = write("x.py", f"import os; os.execv({words[0]!r}, {words})")
        assert "while the tracer is under one too" in run([*sandbox, script], 1).message()
        assert status(process.pid)["voluntary_ctxt_switches"] == before


@pytest.mark.parametrize(
    "words",
    [["env", "PYTHON_DISABLE_REMOTE_DEBUG=1", BRIDGED], [BRIDGED, "-X", "disable-remote-debug"]],
)
def test_a_process_that_forbids_being_entered(words):
    with target([*words, ANSWERS]) as process:
        answer(process)
        assert "forbids loading the bridge" in refusal(process.pid)
        assert_untouched(process)


BUSY = """
    import os, select, sys
    def leaf():
        pass
    os.write(1, b"ready\\n")
    while not select.select([0], [], [], 0.001)[0]:
        leaf()
    print(*map(sys.monitoring.get_tool, range(6)), flush=True)
    """


@pytest.mark.parametrize(
    ("prelude", "expected", "tools"),
    [
        (
            "for id in range(6): sys.monitoring.use_tool_id(id, 'x')",
            "other tools have both of the sys.monitoring ids",
            "x x x x x x",
        ),
        (
            "sys.addaudithook(lambda event, _: 1 / (event != 'sys.monitoring.register_callback'))",
            "one of its audit hooks, refused",
            " ".join(["None"] * 6),
        ),
    ],
)
def test_an_interpreter_that_refuses_the_hooks(prelude, expected, tools):
    script = write("x.py", f"\n    import sys\n    {prelude}{BUSY}")
    with target([BRIDGED, script]) as process:
        answer(process)
        with Capture("-q", "--pid", process.pid) as capture:
            assert expected in capture.wait(1).message()
        assert ask(process) == tools


def test_the_other_free_tool_id_will_do():
    script = write("x.py", f"\n    import sys; sys.monitoring.use_tool_id(4, 'x'){BUSY}")
    with target([BRIDGED, script]) as process:
        answer(process)
        with attach("--pid", process.pid, "-f", OWN_CODE) as capture:
            time.sleep(0.1)
            assert ask(process) == "None None None bpftrace-py x None"
            assert {s.function for s in capture.wait().slices} == {"<module>", "leaf"}


def test_a_fifth_capture_on_the_bridge():
    with answering(BRIDGED) as process, contextlib.ExitStack() as stack:
        flags = ["--pid", process.pid, "-f", OWN_CODE]
        captures = [stack.enter_context(attach(*flags, folder=str(n))) for n in range(4)]
        assert "4 other captures are on its bridge" in refusal(process.pid)
        ask(process, "call 2")
        assert [outline(c.stop().slices) for c in captures] == [SERVING + work(2)] * 4


def test_a_descendant_that_is_refused_is_only_a_warning():
    script = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    with answering(BRIDGED, [NATIVE, "-c", script]) as process:
        result = attach("--pid", process.pid, "--probes", "native").stop()
        [child] = descendants(process.pid)
    assert [p["pid"] for p in result.summary["processes"]] == [process.pid]
    assert [p["pid"] for p in result.summary["skipped"]] == [child]
    assert f"warning: pid {child}, Python 3.13" in result.stderr
