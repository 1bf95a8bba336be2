"""The command can't tell that it was launched by the tracer."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from harness import (
    OWN_CODE,
    Run,
    command_line,
    finish,
    run,
    spawn,
    start,
    trace,
    trace_command,
    wait_until,
    write,
)
from perfetto import outline, query
from rig import PROGRAMS, PYTHONS, TRACER, both_sources, each_mechanism
from terminal import terminal

PYTHON = PYTHONS["conda-3.13"].path
SELF_PORTRAIT = """
    import os, resource, sys
    print(dict(os.environ), open("/proc/self/environ").read(), open("/proc/self/cmdline").read())
    print(sorted(os.listdir("/proc/self/fd")), os.getcwd(), os.getpgrp(), os.getsid(0), os.nice(0))
    print(resource.getrlimit(resource.RLIMIT_NOFILE), sys.getrecursionlimit(), sorted(sys.modules))
    wanted = "Umask", "TracerPid", "Uid", "Gid", "Threads", "SigPnd", "ShdPnd", "SigBlk", "SigIgn"
    print([line for line in open("/proc/self/status") if line.startswith(wanted)])
    """


@each_mechanism
def test_process_state_is_as_untraced(source):
    def unusual():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.umask(0o027)
        os.close(0)

    script = write("portrait.py", SELF_PORTRAIT)
    with open(script) as extra:
        options = {"preexec_fn": unusual, "pass_fds": [extra.fileno()]}
        untraced = run([source.python.path, script, "a b", ""], **options)
        assert trace(source, script, "a b", "", **options).stdout == untraced.stdout


@both_sources
def test_streams_and_status(source):
    program = "import sys; print(input()[::-1]); sys.stderr.write('oh\\n'); sys.exit(42)"
    words = command_line([source.python.path, "-c", program], "-q", "--probes", source.probes)
    result = run(words, status=42, input="abc\n")
    assert (result.stdout, result.stderr) == ("cba\n", "oh\n")


@both_sources
def test_closing_stdout_closes_the_pipe(source):
    tracer = start(source, "-c", "import os; os.close(1); input_ = os.read(0, 1)")
    assert tracer.stdout.read() == ""
    assert tracer.poll() is None
    finish(tracer)


COUNTER = """
    import os, signal, sys
    def handler(number, frame): os.write(1, signal.Signals(number).name.encode() + b"\\n")
    for name in "INT", "TERM", "HUP", "QUIT", "ABRT", "WINCH", "RTMIN": signal.signal(getattr(signal, "SIG" + name), handler)
    print("ready", flush=True)
    sys.stdin.read()
    """


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to-tracer", "to-group"])
def test_each_signal_arrives_once(send):
    words = command_line([PYTHON, write("counter.py", COUNTER)], "-f", OWN_CODE)
    tracer = spawn(words, process_group=0)
    assert tracer.stdout.readline() == "ready\n"
    for name in "INT", "TERM", "HUP", "QUIT", "ABRT", "WINCH", "RTMIN":
        number = getattr(signal, "SIG" + name)
        send(tracer.pid, number)
        assert tracer.stdout.readline() == number.name + "\n"
        time.sleep(0.1)  # for a duplicate to show
    result = finish(tracer)
    assert result.stdout == ""
    assert outline(result.slices) == "<module>\n" + "  handler\n" * 7


@both_sources
def test_sigterm_ends_the_command_and_the_trace_is_whole(source):
    script = write("x.py", "def wait():\n print(flush=True)\n input()\nwait()\n")
    tracer = start(source, script)
    tracer.stdout.readline()
    tracer.terminate()
    tracer.wait()
    assert outline(finish(tracer, status=143).slices) == "<module> [cut end]\n  wait [cut end]\n"


@both_sources
def test_terminal_input_ctrl_z_progress_and_ctrl_c(source):
    script = write(
        "ask.py",
        """
        import os, time
        def ask(): print("got", input("name? "), os.isatty(0), os.isatty(1), os.isatty(2))
        def tidy(): print("tidied")
        try:
            ask()
            ask()
            time.sleep(100)
        finally:
            tidy()
        """,
    )

    def shows_progress(line):
        size = os.path.getsize("t.pftrace")
        written = f"{size} bytes" if size < 1000 else f"{size / 1000:.1f} kB"
        return re.fullmatch(rf"bpftrace-py: [\d.]+ m?s, 2 calls, {written}, 0 lost", line)

    with terminal() as shell:
        shell.type(command_line([source.python.path, script], "-f", OWN_CODE))
        shell.expect("name?")
        wait_until(lambda: shows_progress(shell.expect(" calls, ").splitlines()[-1]))
        shell.type("one")
        shell.expect("name? one\ngot one True True True")

        shell.press("C-z")
        shell.expect("Stopped")
        shell.type("fg")
        shell.type("two")
        shell.expect("got two")

        shell.press("C-c")
        screen = shell.expect("ui.perfetto.dev")
        assert shell.status() == 130
        assert screen.count("tidied") == screen.count("\nKeyboardInterrupt") == 1
        assert not re.search(r"s, \d+ calls", screen), "the progress line was left behind"
        assert shell.tmux("display", "-p", "#{scroll_region_lower}") == "29\n"
    assert outline(Run(Path.cwd(), 130).slices) == "<module>\n  ask\n  ask\n  tidy\n"


def test_holds_do_not_upset_a_shell_with_job_control():
    script = write("x.py", "def mark(): pass\nmark()\n")
    with terminal() as shell:
        shell.type(command_line(["env", "PS1=inner> ", "bash", "--norc"], "-f", "func==mark"))
        shell.expect("\ninner>")
        shell.type(f"for n in $(seq 20); do {PYTHON} {script}; done; echo done $n; exit")
        screen = shell.expect("ui.perfetto.dev")
    assert "done 20" in screen
    assert "Stopped" not in screen
    assert outline(Run(Path.cwd(), 0).slices) == "mark\n" * 20


@both_sources
def test_duration_ends_only_the_recording(source):
    script = write(
        "x.py",
        """
        def before(): pass
        def wait(): input()
        def after(): print("after")
        before(), wait(), after()
        exit(5)
        """,
    )
    flags = ["-d", "3s", "--probes", source.probes, "-f", OWN_CODE]
    words = command_line([source.python.path, script], *flags)
    tracer = spawn(words)
    wait_until(lambda: Path("summary.json").exists() and Path("summary.json").stat().st_size)
    print(file=tracer.stdin, flush=True)
    result = finish(tracer, status=5)

    assert result.stdout == "after\n"
    assert outline(result.slices) == "<module> [cut end]\n  before\n  wait [cut end]\n"
    assert result.summary["duration_ns"] >= 3e9
    assert [p["pid"] for p in result.summary["still_running"]] == [result.slices[0].pid]


@both_sources
@pytest.mark.parametrize("duration", ["1ns", "3ms", "6ms", "12ms"])
def test_recording_that_ends_during_the_hold_harms_nothing(source, duration):
    command = [source.python.path, "-c", "import time; time.sleep(0.3); print('ran')"]
    result = trace_command(command, "-d", duration, "-f", "func==nothing")
    assert (result.stdout, result.slices) == ("ran\n", [])
    assert "--duration ended before a call was recorded" in result.stderr


def test_summary():
    result = trace_command([PYTHON, PROGRAMS / "fib.py", 15], "-f", "module==fib")
    [process] = result.summary["processes"]
    version = run([PYTHON, "-V"]).stdout.split()[1]

    assert process == {
        "pid": result.slices[0].pid,
        "python": version,
        "probes": "bridge",
        "executable": str(PYTHON.resolve()),
    }
    assert (result.summary["calls"], result.summary["files"]) == (1974, ["t.pftrace"])
    assert re.fullmatch(
        rf"bpftrace-py: pid \d+: Python {version} \({PYTHON.resolve()}\), on the bridge\n"
        r"bpftrace-py: most calls: 99% fib \(fib\), 1,973 calls\n"
        r"bpftrace-py: to drop 99% of the calls, add: --filter 'not \(module==fib and func==fib\)'\n"
        r"bpftrace-py: 1,974 calls in [\d.]+ m?s, 0 lost; wrote [\d.]+ kB to t.pftrace\n"
        r"bpftrace-py: to view it, open that file at https://ui.perfetto.dev, "
        r"or use bpftrace-py report or view\n",
        result.stderr,
    )


def test_costly_native_probes_suggest_the_bridge():
    """The advice goes by the run's length, so other work mustn't stretch that."""
    command = [PYTHONS["debian-3.9"].path, PROGRAMS / "fib.py", 26]
    result = run(["nice", "-n-20", *command_line(command, "--probes=native")])
    assert "on native probes" in result.stderr
    assert "--probes bridge costs far less" in result.stderr


def test_header():
    before = time.time_ns()
    result = trace_command([PYTHON, "-c", "pass"])
    metadata, clock = query(
        result.trace,
        "select name, coalesce(str_value, int_value) as value from metadata where name glob 'cr-*'",
        "select to_realtime(min(ts)) as time from slice",
    )
    values = {row["name"]: row["value"] for row in metadata}
    assert values.pop("cr-bpftrace-py-capture")
    assert values == {
        "cr-bpftrace-py-format": 2,
        "cr-bpftrace-py-version": run([TRACER, "--version"]).stdout.split()[1],
        "cr-bpftrace-py-host": os.uname().nodename,
    }
    assert before < clock[0]["time"] < time.time_ns()


def test_default_output_name():
    run([TRACER, "--", PYTHON, "-X", "utf8", PROGRAMS / "fib.py", 1])
    [name] = os.listdir()
    assert re.fullmatch(r"fib-\d{8}-\d{6}\.pftrace", name)


def test_in_a_pid_namespace():
    script = write("x.py", "import os\ndef mark(): print(os.getpid())\nmark()\n")
    for python in PYTHON, PYTHONS["debian-3.15"].path:
        words = command_line([python, script], "-f", "func==mark")
        result = run(["unshare", "--pid", "--fork", "--mount-proc", *words])
        assert [s.pid for s in result.slices] == [int(result.stdout)]

        result = trace_command(["unshare", "--pid", "--fork", python, script], "-f", "func==mark")
        assert result.stdout == "1\n"
        assert [s.pid for s in result.slices] == [result.summary["processes"][0]["pid"]] != [1]


def test_a_process_is_named_by_its_command_without_folders():
    result = trace_command([PYTHON, "-c", "x=1/2\ny=3", "/a/b.txt", "c/d", "--out=e/f"])
    [names] = query(result.trace, "select name from process where pid")
    assert names == [{"name": "python -c x=1/2 y=3 b.txt d --out=e/f".replace("/", "\u2215")}]
