"""The sampler. Its figures are estimates, so they are compared with a program's own account."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from attaching import answer, ask, attach, bridge_mappings, descendants, status, target
from harness import recorder_of, run, trace_command, wait_until_idle, write
from perfetto import read_slices
from reading import report, tool
from rig import PROGRAMS, PYTHONS, RIG, Python, Source, three_sources, with_libraries
from sampling import (
    every_python,
    lines_of,
    marked_lines,
    nodes,
    pythons,
    sample,
    stacks,
    with_numpy,
)
from test_containers import ROOTLESS

SHARES = PROGRAMS / "shares.py"
PYTHON = PYTHONS["conda-3.13"]
NEXT_LINE = "\n" + " " * 8
SPIN = """
import time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
"""


def program(text):
    return write("p.py", SPIN + write("p.py", text).read_text()).resolve()


def rows_of(trace, *flags):
    return {row["name"].rpartition(".")[2]: row for row in report(*flags, trace)["rows"]}


@every_python
def test_known_shares(python):
    result = sample(python, SHARES, env=with_numpy(python))
    account, marks = json.loads(result.stdout), marked_lines(SHARES)
    lines = {name: lines_of(result.trace, SHARES)[marks[name]] for name in account}
    found = {
        name: row["total_ns" if name in ("sleep", "lock") else "cpu_ns"]
        for name, row in lines.items()
    }
    for name in account:
        share = account[name] / sum(account.values())
        assert found[name] / sum(found.values()) == pytest.approx(share, abs=0.03), name
    assert sum(found.values()) / 1e9 == pytest.approx(sum(account.values()), rel=0.1)

    held = {name: row["gil_ns"] / row["total_ns"] for name, row in lines.items()}
    assert held["hot"] == held["warm"] == (not python.name.endswith("t"))
    assert max(held["sleep"], held["lock"]) < 0.5
    for row in lines["zlib"], lines["numpy"]:  # it may be preempted with the GIL
        assert row["total_ns"] - row["gil_ns"] > 0.8 * row["cpu_ns"]

    summed = report("--tree", result.trace)
    assert summed["samples"] == result.summary["samples"]
    assert all("calls" not in row and row["samples"] for row in summed["rows"])
    causes = {path[-2:] for path, _ in nodes(summed["tree"])}
    assert {(caller, cause.split()[0]) for caller, cause in (c for c in causes if len(c) == 2)} > {
        ("nap", "sleep"),
        ("block", "lock"),
    }
    in_perfetto = stacks(result.trace)["<module>", "main", "spin"]
    assert in_perfetto * 1_000_000 == rows_of(result.trace)["spin"]["cpu_ns"]


CALLERS = {
    "main": "<module>",
    **dict.fromkeys(["generates", "sorts", "builds", "awaits", "catches"], "main"),
    "numbers": "generates",
    "key": "sorts",
    "__init__": "builds",
    "__getitem__": "builds",
    "key_of_thing": "__init__",
    "outer": "awaits",
    "inner": "outer",
    "fails": "catches",
    "Thing": "<module>",
}


@every_python
def test_no_stack_is_torn(python):
    result = sample(python, PROGRAMS / "restless.py", "1.5", flags=["-f", "module==restless"])
    found = stacks(result.trace)
    unreadable = found.pop(("<unreadable>",), 0)
    found.pop(("<no Python frame>",), 0)
    for stack in found:
        assert stack[0] == "<module>"
        assert [CALLERS[name] for name in stack[1:]] == list(stack[:-1])
    assert {stack[-1] for stack in found} > set(CALLERS) - {"Thing", "inner", "key_of_thing"}
    assert unreadable <= min(result.summary["unreadable_samples"], 0.03 * found.total())


@every_python
def test_lines_far_apart_and_code_that_comes_and_goes(python):
    path = program(f"""
        def far():
            for _ in range(2):
                spin(0.03)  # back
                {(NEXT_LINE + "        ").join(["pass"] * 200)}{NEXT_LINE * 300}
                spin(0.03)  # far
        far()
        for number in range(20):
            names = dict(spin=spin)
            exec("def made_%02d():\\n spin(0.01)\\nmade_%02d()" % (number, number), names)
            names.clear()
        {NEXT_LINE.join(["x = [len('a'), len('b')]"] * 3000)}
        spin(0.03)  # last
        """)
    result = sample(python, path)
    marks, lines = marked_lines(path), lines_of(result.trace, path)
    assert {line for line in lines if lines[line]["name"] == "far"} >= {marks["back"], marks["far"]}
    for name, seconds in ("back", 0.06), ("far", 0.06), ("last", 0.03):
        assert lines[marks[name]]["cpu_ns"] / 1e9 == pytest.approx(seconds, rel=0.5)
    made = {stack[-2] for stack in stacks(result.trace) if stack[-1] == "spin" and len(stack) == 4}
    assert made == {f"made_{number:02}" for number in range(20)}


@pythons("conda-3.9", "conda-3.13", "conda-3.14t")
def test_threads_forks_and_classes(python):
    path = program("""
        import os, threading
        class Worker:
            def work(self):
                spin(0.15)
        def brief():
            spin(0.0005)
        threads = [threading.Thread(target=Worker().work) for _ in range(2)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        for _ in range(200):
            thread = threading.Thread(target=brief)
            thread.start()
            thread.join()
        if not os.fork():
            Worker().work()
            os._exit(0)
        os.wait()
        """)
    result = sample(python, path)
    rows = {row["name"]: row for row in report(result.trace)["rows"]}
    assert rows["Worker.work"]["cpu_ns"] / 1e9 == pytest.approx(0.45, rel=0.25)
    assert rows["brief"]["cpu_ns"] / 1e9 == pytest.approx(0.1, rel=0.5)
    assert (
        len(result.summary["processes"]) == len(report("--by=process", result.trace)["rows"]) == 2
    )


@pythons("conda-3.9", "conda-3.11", "conda-3.13")
def test_greenlets(python):
    path = program("""
        import greenlet
        def ping():
            while True: spin(0.003); main.switch()
        def pong():
            while True: spin(0.001); main.switch()
        main = greenlet.getcurrent()
        both = [greenlet.greenlet(ping), greenlet.greenlet(pong)]
        for _ in range(100):
            for one in both: one.switch()
        """)
    found = stacks(sample(python, path, env=with_libraries(Source(python, ""))).trace)
    assert {stack for stack in found if "spin" in stack} == {("ping", "spin"), ("pong", "spin")}
    assert found["ping", "spin"] > 1.5 * found["pong", "spin"]


@pythons("conda-3.13", "conda-3.14")
def test_a_subinterpreter(python):
    text = SPIN + "def inside(): spin(0.2)\ninside()"
    path = program(f"import _interpreters\n_interpreters.exec(_interpreters.create(), {text!r})")
    assert stacks(sample(python, path).trace)["<module>", "inside", "spin"] > 100


@every_python
def test_attaching_neither_enters_nor_stops(python):
    path = program("""
        import sys
        def waits():
            sys.stdin.readline()  # waits
        print("ready", flush=True)
        waits()
        """)
    with target([python.path, path]) as process:
        assert answer(process) == "ready"
        wait_until_idle(process.pid)
        before = status(process.pid)["voluntary_ctxt_switches"]
        with attach("--pid", process.pid, "--probes=sample", "-d", "600ms") as capture:
            result = capture.wait()
        assert status(process.pid)["voluntary_ctxt_switches"] == before
        assert bridge_mappings(process.pid) == 0
    found = dict(nodes(report("--tree", result.trace)["tree"]))
    assert list(found)[-1] == ("<module>", "waits", "pipe (read)") and len(found) == 3
    assert found["<module>",]["samples"] == result.summary["samples"] >= 59
    assert lines_of(result.trace, path)[marked_lines(path)["waits"]]["self_ns"] > 0.59e9
    slices = read_slices(result.trace)
    assert [(s.name, s.category, s.cut) for s in slices] == [
        (name, "sample", "both") for name in ("<module> (p)", "waits (p)", "pipe (read)")
    ]


def test_a_static_build():
    folder = next(Path("/usr/lib/python3.11").glob("config-3.11-*"))
    parts = [folder / "python.o", folder / "libpython3.11.a"]
    run(["gcc", "-static", "-fno-lto", *parts, "-lexpat", "-lz", "-lm", "-o", "static"])
    python = Python("static", Path("static").resolve(), 11)
    result = sample(python, program("spin(0.2)"), env={"PYTHONHOME": "/usr"})
    assert stacks(result.trace)["<module>", "spin"] > 100


def without_symbols(python):
    """As `strip` leaves a static program: no section has any."""
    data = python.path.read_bytes().replace(b"\0.dynsym\0", b"\0.hidden\0")
    path = Path("stripped").resolve()
    path.write_bytes(data.replace(b"\0.symtab\0", b"\0.hidden\0"))
    path.chmod(0o755)
    return Python("stripped", path, python.minor), {"PYTHONHOME": str(python.path.parents[1])}


@pythons("debian-3.13", "debian-3.15")
def test_a_build_without_any_symbols(python):
    stripped, env = without_symbols(python)
    result = sample(stripped, program("spin(0.2)"), env=env)
    assert stacks(result.trace)["<module>", "spin"] > 100


def test_an_unknown_build():
    stripped, env = without_symbols(PYTHONS["system"])
    with target([stripped.path, "-c", "print(flush=True); input()"], env=env) as process:
        answer(process)
        for words in ["--probes=sample"], ["dump"]:
            message = tool(*words, "--pid", process.pid, status=1).message()
            assert "it has no symbols" in message and "isn't stripped" in message


@pytest.mark.parametrize("rate", ["0", "1001", "fast", "-5", "9.5"])
def test_a_rate_past_the_limit(rate):
    message = tool("--probes=sample", f"--rate={rate}", "--pid", os.getpid(), status=2).message()
    assert "from 1 to 1000" in message and rate in message


def test_a_rate_needs_samples():
    assert "--probes sample" in tool("--rate=9", "--pid", os.getpid(), status=2).message()


def test_a_stack_that_is_too_deep():
    path = program("""
        def down(depth):
            return down(depth - 1) if depth else spin(0.1)
        down(600)
        """)
    result = sample(PYTHON, path)
    assert stacks(result.trace)["<outer frames>", *["down"] * 479, "spin"] > 50
    assert "over 480 Python frames" in result.summary["warnings"]["deep_samples"]


@pytest.mark.parametrize("link", ["id(frame)", "8", "ctypes.addressof(noise)"])
def test_a_process_that_lies_about_its_frames(link):
    path = program(f"""
        import ctypes, os, sys
        def lies():
            noise = ctypes.create_string_buffer(os.urandom(4096))
            frame = sys._getframe()
            back = ctypes.c_uint64.from_address(id(frame) + 24)
            back.value = {link}
            spin(0.2)
            print("ready", flush=True)
            os.read(0, 1)
            os._exit(0)
        lies()
        """)
    python = PYTHONS["conda-3.9"]
    result = sample(python, path, flags=["--events=+native"])
    assert sum(n for stack, n in stacks(result.trace).items() if stack[0] == "<unreadable>") > 100
    assert result.summary["unreadable_samples"] > 100
    assert "couldn't be read" in result.summary["warnings"]["unreadable_samples"]
    with target([python.path, path]) as process:
        answer(process)
        assert tool("dump", "--values", "--native", "--pid", process.pid).stdout


LAYERS = """
    import ctypes
    library = ctypes.CDLL("./layers.so")
    @ctypes.CFUNCTYPE(None)
    def callback():
        library.spins(3_000_000)
    def main():
        end = time.thread_time() + 0.5
        while time.thread_time() < end:
            library.calls_back(callback, 1)
    main()
    """


def commonest(trace, *wanted):
    stack, _ = stacks(trace).most_common(1)[0]
    return [name for name in stack if name in wanted or name in ("<module>", "main", "callback")]


@every_python
def test_native_frames_lie_among_the_python_ones(python):
    flags = ["-O2", "-fomit-frame-pointer", "-fPIC", "-shared"]
    run(["g++", *flags, PROGRAMS / "layers.cpp", "-o", "layers.so"])
    result = sample(python, program(LAYERS), flags=["--events=+native"])
    expected = ["<module>", "main", "calls_back", "shapes::Walker<long>::visit", "callback"]
    expected += ["spins", "hidden_helper", "engine::spin"]
    assert commonest(result.trace, *expected) == expected
    names = {name for stack in stacks(result.trace) for name in stack}
    assert not names & {"_PyEval_EvalFrameDefault", "_PyObject_MakeTpCall", "Py_RunMain"}


@pytest.mark.parametrize("debug", ["beside", "other build", "unreadable", "none"])
def test_a_separate_debug_file(debug):
    build = ["g++", "-O2", "-g", "-fPIC", "-shared", "-Wl,--build-id", PROGRAMS / "layers.cpp"]
    run([*build, "-o", "layers.so"])
    run(["objcopy", "--only-keep-debug", "layers.so", "layers.debug"])
    run(["objcopy", "--strip-all", "--add-gnu-debuglink=layers.debug", "layers.so"])
    if debug == "other build":
        run([*build, "-O1", "-o", "layers.debug"])
    elif debug == "none":
        os.remove("layers.debug")
    elif debug == "unreadable":
        os.chmod("layers.debug", 0o600)
    user = ["setpriv", "--reuid=4321", "--regid=4322", "--clear-groups"]
    flags = ["--probes=sample", "--rate=500", "--events=+native"]
    result = trace_command([*user, PYTHON.path, program(LAYERS)], *flags)
    stack, _ = stacks(result.trace).most_common(1)[0]
    assert stack[-2] == ("hidden_helper" if debug == "beside" else "<no symbol>"), result.stderr


def test_cython_frames():
    write(
        "hot.pyx",
        """
        cdef long inner(long turns) noexcept:
            cdef long total = 0
            for i in range(turns):
                total += i
            return total
        def outer(long turns):
            return inner(turns)
        """,
    )
    run([sys.executable, "-m", "cython", "-3", "hot.pyx"], env={"PYTHONPATH": str(RIG / "cython")})
    headers = f"-I{RIG}/conda-3.13/include/python3.13"
    run(["gcc", "-O0", "-fPIC", "-shared", headers, "hot.c", "-o", "hot.so"])
    path = program(
        "import hot\nend = time.thread_time() + 0.4\nwhile time.thread_time() < end: hot.outer(1_000_000)"
    )
    result = sample(PYTHON, path, flags=["--events=+native"])
    paths = dict(nodes(report("--tree", result.trace)["tree"]))
    inner = {path[-3:]: node["name"] for path, node in paths.items() if path[-1] == "inner"}
    inner.pop(("<module>", "<unreadable>", "inner"), None)
    assert inner == {("outer", "outer", "inner"): "hot.inner"}


@three_sources
def test_samples_beside_calls(source):
    path = program("""
        import textwrap
        def handle():
            end = time.thread_time() + 0.02
            while time.thread_time() < end: sum(range(1000))  # own
            end = time.thread_time() + 0.02
            while time.thread_time() < end: textwrap.wrap("x" * 999, 999)  # rejected
        for _ in range(10):
            handle()
        """)
    flags = ["--probes", source.probes, "-f", "func==handle", "--events=+samples", "--rate=1000"]
    result = trace_command([source.python.path, path], *flags)
    assert [s.function for s in result.slices] == ["handle"] * 10
    rows = report(result.trace)["rows"]
    [exact] = [row for row in rows if row["name"] == "handle"]
    assert exact["calls"] == 10 and "samples" not in exact
    assert max(r["cpu_ns"] for r in rows if r["name"] == "wrap") / 1e9 == pytest.approx(
        0.2, rel=0.3
    )
    for line in marked_lines(path).values():
        assert lines_of(result.trace, path)[line]["cpu_ns"] / 1e9 == pytest.approx(0.2, rel=0.3)
    tree = dict(nodes(report("--tree", result.trace)["tree"]))
    assert tree["handle",]["calls"] == 10 and "calls" not in tree["handle", "wrap"]


NESTED = """
    def inner(): spin(0.05)
    def outer(): inner(); time.sleep(0.05)
    def other(): spin(0.05)
    outer(); other()
    """


@pytest.mark.parametrize("when", ["capture", "report"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-f", "func==outer or func==spin"], {"outer", "outer spin", "spin"}),
        (["-f", "module==p, func!=<module>, depth<=1"], {"outer", "other"}),
        (["-f", "module==p, func!=<module>", "--hide=inner()"], {"outer", "other", "other spin"}),
        (["-f", "func==outer or func==spin", "--within=inner"], {"outer", "outer spin"}),
    ],
)
def test_filters(flags, expected, when):
    result = sample(PYTHON, program(NESTED), flags=flags * (when == "capture"))
    tree = report("--tree", *flags * (when == "report"), result.trace)["tree"]
    assert {" ".join(path) for path, node in nodes(tree) if "file" in node} == expected


def test_a_duration_filter_drops_short_slices():
    path = program("""
        def slow(): time.sleep(0.4)
        def quick(): time.sleep(0.005)
        quick(); slow(); quick()
        """)
    result = sample(PYTHON, path, flags=["-f", "func==slow or func==quick, duration>300ms"])
    assert [s.function for s in read_slices(result.trace) if s.file] == ["slow"]
    assert rows_of(result.trace).keys() >= {"slow", "quick"}


def test_only_a_window_is_sampled():
    path = program("""
        import sys
        def before(): spin(0.05)
        def during(): spin(0.1)
        def after(): spin(0.05)
        for line in sys.stdin:
            globals()[line.strip()]()
            print(flush=True)
        """)
    with target([PYTHON.path, path]) as process:
        ask(process, "before")
        with attach("--pid", process.pid, "--probes=sample", "--start-stopped") as capture:
            ask(process, "before")
            capture.switch(signal.SIGUSR1, b"start", 1)
            ask(process, "during")
            capture.switch(signal.SIGUSR2, b"stop", 1)
            ask(process, "after")
            result = capture.stop()
    assert rows_of(result.trace).keys() & {"before", "during", "after"} == {"during"}


def test_start_on_and_stop_on():
    flags = ["--start-on=inner", "--stop-on=other"]
    rows = rows_of(sample(PYTHON, program(NESTED), flags=flags).trace)
    assert rows.keys() & {"inner", "outer", "other"} == {"inner", "outer"}
    assert rows["inner"]["cpu_ns"] > 0.03e9


def test_lost_samples_are_counted():
    path = program("print(flush=True); input(); spin(0.5); print(flush=True); input()")
    flags = ["--probes=sample", "--rate=1000", "--events=python,native", "--ring-size=256KiB"]
    with target([PYTHON.path, path]) as process:
        answer(process)
        with attach("--pid", process.pid, *flags) as capture:
            recorder = recorder_of(capture.process.pid)
            os.kill(recorder, signal.SIGSTOP)
            ask(process)
            os.kill(recorder, signal.SIGCONT)
            summary = capture.stop().summary
    assert summary["lost_samples"] > 300 and "lost" in summary["warnings"]["lost_samples"]
    assert summary["samples"] + summary["lost_samples"] == pytest.approx(500, rel=0.2)


def test_a_container():
    check_sampled_image(RIG / "debian-3.13", "/usr/bin/python3.13")


def check_sampled_image(image, interpreter):
    for name in "layer", "root":
        Path(name).mkdir()
    shutil.copy(
        program("print(flush=True); input(); spin(0.3); print(flush=True); input()"), "layer"
    )
    mount = 'mount -t overlay -o "ro,lowerdir=layer:$0" overlay root; exec "$@"'
    words = ["unshare", "--mount", "sh", "-ec", mount, image, *ROOTLESS]
    words += ["--pid", "--fork", "--root=root", interpreter, "/p.py"]
    with target(words) as process:
        answer(process)
        python = descendants(process.pid)[-1]
        with attach("--pid", python, "--probes=sample", "--events=+native") as capture:
            ask(process)
            result = capture.stop()
        [frame] = json.loads(tool("dump", "--json", "--pid", python).stdout)["processes"][0][
            "threads"
        ][0]["frames"]
    assert (
        sum(n for stack, n in stacks(result.trace).items() if stack[:2] == ("<module>", "spin"))
        > 15
    )
    assert frame["file"] == "/p.py" and frame["source"].startswith("print(flush=True)")


def test_a_process_that_waits_very_often():
    """It can't afford a stack at each wait, but neither the short ones nor a long one is missed."""
    path = program("""
        import os
        there, back = os.pipe(), os.pipe()
        if not os.fork():
            while os.read(there[0], 1) == b"x": os.write(back[1], b"x")
            time.sleep(1); os.write(back[1], b"x"); os._exit(0)
        def often():
            end = time.monotonic() + 1
            while time.monotonic() < end: os.write(there[1], b"x"); os.read(back[0], 1)
        def once(): os.write(there[1], b"q"); os.read(back[0], 1)
        often(); once()
        """)
    result = trace_command([PYTHON.path, path], "--probes=sample", "--no-children")
    found = dict(nodes(report("--tree", result.trace)["tree"]))
    skipped = result.summary["skipped_samples"] * 1e9 / 99
    assert found["<module>", "often"]["total_ns"] + skipped == pytest.approx(1e9, rel=0.25)
    assert found["<module>", "once", "pipe (read)"]["total_ns"] == pytest.approx(1e9, rel=0.25)
