"""One message with cause and remedy, and nothing lost."""

import os
import resource
import shutil
from pathlib import Path

import pytest
from harness import OWN_CODE, command_line, hidden, run, trace_command, write
from perfetto import IS_CALL, outline, query
from rig import PROGRAMS, PYTHONS, TRACER, UNSUPPORTED, VERSION, sources

PYTHON = PYTHONS["conda-3.13"].path
RAN = ["-c", "print('ran')"]


def refused(words, status=125, **options):
    """Returns the message, having checked that nothing ran and no file was touched."""
    write("t.pftrace", "an earlier trace")
    before = sorted(os.listdir())
    result = run(words, status=status, **options)
    assert result.stdout == ""
    assert Path("t.pftrace").read_text() == "an earlier trace"
    assert sorted(os.listdir()) == before
    return result.message()


def test_wrong_filter():
    assert refused(command_line([PYTHON, *RAN], "-f", "func==函数 && modul==x")) == (
        "bad filter: expected a field: origin, module, file, func, request, depth or duration\n"
        "  func==函数 && modul==x\n"
        "                ^~~~~\n"
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "no command to trace. Give one after --"),
        (["python", "x.py"], 2, "unexpected 'python'. The command goes after --"),
        (["--bogus"], 2, "unknown option in '--bogus'"),
        (["--"], 125, "no command to trace"),
        (["--bogus", "--", "true"], 125, "unknown option in '--bogus'"),
        (["-o", "--", "true"], 125, "-o needs a value"),
        (["-d", "soon", "--", "true"], 125, "--duration takes a time such as 500ms"),
        (["doctor", "-q"], 2, "doctor takes only --json"),
        (
            ["--probes", "fast", "--", "true"],
            125,
            "--probes takes auto, passive, native, bridge or sample",
        ),
        (["-o", "x.py", "--", "true"], 125, "'x.py' names no format"),
        (["-o", "no/t.pftrace", "--", "true"], 125, "can't write no/t.pftrace: No such file"),
        (["--summary", "no/s.json", "--", "true"], 125, "can't write no/s.json: No such file"),
        (
            ["-o", "t.pftrace", "--summary", "./t.pftrace", "--", "true"],
            125,
            "--output and --summary",
        ),
        (["--", "no-such-python"], 127, "can't run no-such-python: it isn't on the PATH"),
        (["--", "./no-such"], 127, "can't run ./no-such: there is no such file"),
        (
            ["--", "./t.pftrace"],
            126,
            "can't run ./t.pftrace: Permission denied. Make it executable",
        ),
        (["--", "/"], 126, "can't run /: Permission denied"),
    ],
)
def test_usage(words, status, message):
    assert refused([TRACER, *words], status).startswith(message)


def test_missing_interpreter():
    write("tool", "#!/no/such/python\n")
    assert "its interpreter is missing" in refused(command_line(["./tool"]), 127)


def test_help_and_version():
    assert run([TRACER, "--version"]).stdout == f"bpftrace-py {VERSION}\n"
    write("x.py", "def main(): pass\nmain()\n")
    example = run([TRACER, "--help"]).stdout.partition("Examples:\n")[2].splitlines()[0]
    path = f"{TRACER.parent}:{PYTHON.parent}:/usr/bin:/bin"
    assert " 2 calls in " in run(["sh", "-c", example], env={"PATH": path}).stderr


def test_kernel_without_btf():
    message = refused([*hidden("/sys/kernel/btf"), *command_line([PYTHON, *RAN])])
    assert "this kernel has no BTF" in message
    assert "CONFIG_DEBUG_INFO_BTF" in message


def test_kernel_that_refuses_bpf():
    tracer = shutil.copy(TRACER, ".")  # the new namespace's root can't enter a private home
    message = refused(["unshare", "--map-root-user", *command_line([PYTHON, *RAN], tracer=tracer)])
    assert "rootless container, whose root may not use BPF" in message


def test_a_wrong_filter_that_is_not_utf8():
    words = command_line([PYTHON, *RAN], "-f", os.fsdecode(b"not (" + b"\x99" * 200))
    assert refused(words).startswith("bad filter")


def test_a_shifted_clock():
    message = refused(
        ["unshare", "--time", "--boottime=1000", "--fork", *command_line([PYTHON, *RAN])]
    )
    assert message.startswith("this time namespace shifts the clock")


def test_foreign_procfs():
    message = refused(["unshare", "--pid", "--fork", *command_line([PYTHON, *RAN])])
    assert "belongs to another pid namespace" in message


@pytest.mark.parametrize("prefix", [[], ["env", "A=b"]])
def test_unsupported_interpreter(prefix):
    message = refused(command_line([*prefix, UNSUPPORTED.path, *RAN]))
    assert message.startswith("can't trace Python 3.7 or older")
    assert "only CPython 3.8 to 3.15 can be traced" in message


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("system", "3.11's function entry probe never fires"),
        ("debian-3.13", "3.12 to 3.14 have no function probes"),
        ("conda-3.9", "built without --with-dtrace"),
        ("shared-3.13", "built without --with-dtrace"),
    ],
)
def test_native_where_the_probes_are_silent(name, reason):
    message = refused(command_line([PYTHONS[name].path, *RAN], "--probes", "native"))
    assert reason in message
    assert "Use --probes sample, or --probes auto" in message


def test_descendant_that_cannot_be_traced_still_runs():
    line = f"{UNSUPPORTED.path} -c 'print(1)'; {PYTHON} {PROGRAMS}/fib.py 1"
    result = trace_command(["sh", "-c", line], "-q", "-f", OWN_CODE)
    assert result.stdout == "1\n1\n"
    assert "not traced: only CPython 3.8 to 3.15" in result.message()
    assert [p["python"] for p in result.summary["skipped"]] == ["3.7 or older"]
    assert outline(result.slices) == "<module>\n  fib\n"


def test_jit_takes_the_bridge():
    command = [PYTHONS["debian-3.15"].path, PROGRAMS / "fib.py", 22]
    result = trace_command(command, "-f", "func==fib", env={**os.environ, "PYTHON_JIT": "1"})
    assert result.summary["processes"][0]["probes"] == "bridge"
    assert len(result.slices) == 57313


@pytest.mark.parametrize(
    ("command", "flags", "reason"),
    [
        (["true"], [], "the command started no Python"),
        ([PYTHON, "-c", "pass"], ["-f", "module==nothing"], "no call passed the filter"),
        ([PYTHON, "-V"], [], "Python exited before it ran any code"),
    ],
)
def test_an_empty_trace_has_its_reason(command, flags, reason):
    result = trace_command(command, "-q", *flags)
    assert result.message().startswith("warning: the trace is empty: " + reason)
    assert result.slices == []


def test_full_disk_keeps_what_was_written_and_the_commands_status():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    script = write("x.py", "def leaf(): pass\nfor _ in range(10**6): leaf()\nexit(7)\n")
    result = trace_command([PYTHON, script], "-q", "-f", OWN_CODE, status=7, preexec_fn=limit)

    assert result.message().startswith("can't write t.pftrace: File too large")
    count = query(result.trace, f"select count(*) as n from slice where {IS_CALL}", unended=True)
    assert count == [[{"n": result.summary["calls"]}]]
    assert 0 < result.summary["calls"] < 10**6


@sources("debian-3.9-bridge", "debian-3.15-native", "conda-3.13-bridge")
def test_file_name_that_is_not_utf8(source):
    write(os.fsdecode(b"caf\xe9\x1b.py"), "def mark(): pass\nmark()\n")
    command = [source.python.path, "-c", "__import__('caf\\udce9\\x1b')"]
    # CPython's own import probe would make that raise.
    events = "--events=-import" if source.probes == "native" else "--events=+import"
    result = trace_command(command, "--probes", source.probes, "-f", "func==mark", events)
    assert [s.name for s in result.slices] == ["mark (caf\ufffd\x1b)"]


def test_a_programs_name_cannot_drive_the_terminal():
    os.link(
        UNSUPPORTED.path.resolve(), evil := UNSUPPORTED.path.with_name(f"py\x1b[2J\n{os.getpid()}")
    )
    try:
        message = refused(command_line([evil, *RAN]))
    finally:
        evil.unlink()
    assert "/py?[2J?" in message
