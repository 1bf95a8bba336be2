"""Sampled memory is charged to the right line, at nearly its true size."""

import os
import re
from pathlib import Path

import pytest
from attaching import answer, ask, attach, runs_lines, target
from harness import run, trace_command, wait_until, write
from hosts import Host, index_of
from perfetto import query
from reading import PYTHON, convert, record, report, tool
from requesting import marked
from rig import EVERY_SOURCE, PROGRAMS, PYTHONS, RIG, ROOT, TRACER, sources

LEAKS = PROGRAMS / "leaks.py"
MB = 10**6
IN_C = ["malloc", "realloc", "memalign", "mmap", "strdup", "through ctypes", "table"]
FREED = ["churn", "freed by a thread", "freed through ctypes", "freed through a table"]
ENV = {"PYTHONPATH": str(PROGRAMS), "PYTHONDONTWRITEBYTECODE": "1"}
RUNS_LINES = runs_lines("leaks")
every_bridge = sources(*(str(source) for source in EVERY_SOURCE if source.probes == "bridge"))
some_bridges = sources(
    "conda-3.8-bridge", "system-bridge", "conda-3.13-bridge", "conda-3.14t-bridge"
)


@pytest.fixture(autouse=True)
def library(folder):
    run(["gcc", "-O0", "-shared", "-fPIC", PROGRAMS / "allocates.c", "-o", "allocates.so"])


def about(megabytes):
    return pytest.approx(megabytes * MB, rel=0.15)


def rows_of(trace, *flags):
    """By the mark on their line of leaks.py."""
    marks = re.findall(r"# @(.*)", LEAKS.read_text())
    rows = report("--memory", "--by=line", *flags, trace)["rows"]
    places = {(row.get("file"), row.get("line")): row for row in rows}
    nothing = {"live_bytes": 0, "allocated_bytes": 0}
    return {mark: places.get(marked(LEAKS, mark), nothing) for mark in marks}


def check(trace, *leaks, flags=()):
    live = {mark: row["live_bytes"] for mark, row in rows_of(trace, *flags).items()}
    assert {mark: size for mark, size in live.items() if size > 2 * MB} == dict.fromkeys(
        leaks, about(40)
    )


def play(python, *scenes, flags=("--events=memory",), **options):
    result = trace_command([python, LEAKS, *scenes], *flags, **options)
    assert result.summary["warnings"] == {}
    return result


@pytest.fixture
def serve(stack):
    def start(python=PYTHON, *words, **env):
        script = write("server.py", RUNS_LINES)
        server = stack.enter_context(target([python, *words, script], env=ENV | env))
        answer(server)
        return server

    return start


@every_bridge
def test_each_leak_is_on_its_line(source):
    python = source.python
    numpy = RIG / f"numpy/3.{python.minor}{'t' * python.name.endswith('t')}"
    Path("site-packages").symlink_to(numpy)
    env = (
        {"PYTHONPATH": os.path.abspath("site-packages")}
        if python.name.startswith("conda")
        else None
    )
    result = play(python.path, "in_python", "in_c", *["in_numpy"] * bool(env), env=env)
    check(result.trace, "bytes", "small", *IN_C, *["numpy"] * bool(env))
    rows = rows_of(result.trace)
    assert rows["churn"]["allocated_bytes"] == about(4400 if env else 4000)
    assert [rows[mark]["allocated_bytes"] for mark in FREED[1:]] == [about(40)] * 3


def test_tensors():
    trace = play(RIG / "torch/bin/python", "in_torch").trace
    check(trace, "torch")
    assert rows_of(trace)["tensors freed"]["allocated_bytes"] == about(4000)


@some_bridges
def test_only_what_is_allocated_during_a_capture_counts(source, serve):
    server = serve(source.python.path)
    ask(server, "in_python(); in_c()")
    for _ in range(2):
        with attach("--pid", server.pid, "--events=+memory", "--filter=module==none") as capture:
            ask(server, "kept.clear(); in_python(); in_c()")
            check(capture.stop().trace, "bytes", "small", *IN_C)
    assert ask(server, "kept.clear()") == "done"


def test_a_capture_with_no_allocation_says_so(serve):
    with attach("--pid", serve(PYTHON).pid, "--events=memory") as capture:
        assert "warning: no allocation was sampled" in capture.stop().stderr


def hooks_of(server):
    """Python's own allocators."""
    ask(server, "top = (ctypes.c_void_p * 5)(); get = ctypes.pythonapi.PyMem_GetAllocator")
    return ask(server, "print([get(d, top) * 0 or top[:] for d in range(3)], end=' ')")


def test_the_allocators_are_put_back(serve):
    server = serve()
    before = hooks_of(server)
    with attach("--pid", server.pid, "--events=memory") as capture:
        assert hooks_of(server) != before
        capture.stop()
    wait_until(lambda: ask(server, "churn()") and hooks_of(server) == before)


@some_bridges
def test_the_process_outlives_the_tracer_and_can_be_traced_again(source, serve):
    server = serve(source.python.path)
    with attach("--pid", server.pid, "--events=memory") as capture:
        ask(server, "in_python()")
        capture.process.kill()
    assert ask(server, "kept.clear(); in_python(); in_c()") == "done"
    with attach("--pid", server.pid, "--events=memory") as capture:
        ask(server, "kept.clear(); in_python()")
        check(capture.stop().trace, "bytes", "small")


@pytest.mark.parametrize(
    "allocator", ["libjemalloc.so.2", "libmimalloc.so.2", "malloc", "debug", "mimalloc"]
)
def test_under_other_allocators(allocator):
    env = {"LD_PRELOAD" if "." in allocator else "PYTHONMALLOC": allocator}
    command = [
        "env",
        *map("=".join, env.items()),
        PYTHONS["system"].path if "." in allocator else PYTHON,
    ]
    trace = trace_command([*command, LEAKS, "in_python", "in_c"], "--events=memory").trace
    check(trace, "bytes", "small", *IN_C)


@some_bridges
def test_beside_tracemalloc(source, serve):
    def traced_megabytes():
        return int(ask(server, "print(tracemalloc.get_traced_memory()[0] // 10**6, end='')")[:-4])

    server = serve(source.python.path, "-Xtracemalloc")
    with attach("--pid", server.pid, "--events=memory") as capture:
        ask(server, "import tracemalloc; in_python()")
        assert 80 <= traced_megabytes() < 90
        ask(server, "tracemalloc.stop(); kept.clear(); tracemalloc.start(); in_python()")
        rows = rows_of(capture.stop().trace)
    # Its own record of each block is allocated on that block's line.
    assert (
        rows["bytes"]["live_bytes"] == about(40) and 34 * MB < rows["small"]["live_bytes"] < 75 * MB
    )
    assert 80 <= traced_megabytes() < 90
    with attach("--pid", server.pid, "--events=memory") as capture:
        ask(server, "in_python(); tracemalloc.stop()")
        check(capture.stop().trace, "bytes", "small")


@pytest.mark.parametrize("first", ["memray", "ours"])
def test_beside_memray(serve, first):
    server = serve(PYTHONPATH=f"{PROGRAMS}:{RIG}/memray/3.13")
    ask(server, "import memray; tracker = memray.Tracker('m.bin')")
    if first == "memray":
        ask(server, "tracker.__enter__()")
    with attach("--pid", server.pid, "--events=memory") as capture:
        if first == "ours":
            ask(server, "in_python(); tracker.__enter__()")
        ask(server, "kept.clear(); in_python(); tracker.__exit__(None, None, None)")
        result = capture.stop()
    leaked = "sum(r.size for r in memray.FileReader('m.bin').get_leaked_allocation_records())"
    assert int(ask(server, f"print({leaked}, end='')")[:-4]) > 40 * MB
    warning = "unhooked_allocators" if first == "memray" else "displaced_allocators"
    assert list(result.summary["warnings"]) == [warning]
    check(result.trace, *["bytes", "small"] * (first == "memray"))


def test_totals_agree_with_memray():
    """On the compiler and the trees of the standard library's larger modules."""
    work = """
        import ast, pathlib
        files = sorted(pathlib.Path(ast.__file__).parent.glob("*.py"))
        trees = [ast.parse(file.read_text()) for file in files]
        """
    ours = report(
        "--memory", trace_command([PYTHON, write("work.py", work)], "--events=memory").trace
    )
    under_memray = """
        import memray, runpy
        with memray.Tracker("m.bin", trace_python_allocators=True):
            kept = runpy.run_path("work.py")
        reader = memray.FileReader("m.bin")
        print(sum(record.size for record in reader.get_leaked_allocation_records()))
        print(sum(record.size for record in reader.get_high_watermark_allocation_records()))
        """
    output = run([PYTHON, write("m.py", under_memray)], env={"PYTHONPATH": f"{RIG}/memray/3.13"})
    live, peak = map(int, output.stdout.split())
    assert live > 80 * MB
    assert [ours["live_bytes"], ours["peak_bytes"]] == pytest.approx([live, peak], rel=0.1)


def test_a_fork_has_only_its_own():
    forks = """
        import os, leaks
        leaks.in_python()
        if not os.fork():
            leaks.kept.clear()
            leaks.in_c()
            os._exit(0)
        print(os.getpid(), os.wait()[0])
        """
    result = trace_command([PYTHON, write("forks.py", forks)], "--events=memory", env=ENV)
    parent, child = result.stdout.split()
    check(result.trace, "bytes", "small", flags=["--pid", parent])
    check(result.trace, *IN_C, flags=["--pid", child])
    rows = report("--memory", "--by=process", result.trace)["rows"]
    assert [row["pid"] for row in rows] == [int(child), int(parent)]


def test_threads_that_allocate_at_once():
    threads = """
        import leaks, threading
        def work():
            own = leaks.library("./allocates.so", "with_malloc", "release")  # ctypes keeps each
            for _ in range(20_000):
                own.release(leaks.ctypes.c_void_p(own.with_malloc(50_000)))
                leaks.kept.append(bytes(967))
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        """
    python = PYTHONS["conda-3.14t"].path
    result = trace_command([python, write("threads.py", threads)], "--events=memory", env=ENV)
    found = report("--memory", "--by=line", result.trace)["rows"]
    rows = {row["line"]: row for row in found if row.get("module") == "threads"}
    assert (rows[5]["live_bytes"], rows[5]["allocated_bytes"]) == (0, about(4000))
    assert rows[6]["live_bytes"] == about(80) and result.summary["warnings"] == {}


def over_time():
    return record(
        "m.pftrace", "--events=+memory", "-fmodule==leaks", "--", PYTHON, LEAKS, "over_time"
    )


def test_a_leak_a_cache_and_a_peak_are_told_apart():
    rows = rows_of(over_time())
    figures = {
        mark: [rows[mark][key] for key in ("trend", "live_bytes", "peak_bytes", "allocated_bytes")]
        for mark in ("leak", "cache", "peak")
    }
    assert figures == {
        "leak": ["leak", 100 * 600_033, 31 * 600_033, 100 * 600_033],
        "cache": ["level", 20 * 1_200_033, 20 * 1_200_033, 100 * 1_200_033],
        "peak": ["peak", 0, 90_000_033, 90_000_033],
    }
    printed = tool("report", "--memory", "--by=line", "--sort=peak", "-n3", over_time()).stdout
    assert re.findall(r"(passing peak|levelled off|leaks) ", printed) == [
        "passing peak",
        "levelled off",
        "leaks",
    ]
    counter = """select max(value) as most from counter c join process_counter_track t
        on t.id = c.track_id where t.name = 'live memory (bytes)'"""
    assert query(over_time(), counter) == [
        [{"most": report("--memory", over_time())["peak_bytes"]}]
    ]


def test_every_view_has_the_same_bytes():
    trace = over_time()
    whole = report("--memory", "--tree", trace)
    live = {row["name"]: row["live_bytes"] for row in whole["rows"]}["over_time"]
    script = next(node for node in whole["tree"] if node.get("file") == str(LEAKS))
    assert script["children"][0]["live_bytes"] == live == about(84)
    for name in "m.json", "again.pftrace":
        assert report("--memory", "--tree", convert(trace, name)) == whole
    folded = Path(convert(trace, "m.folded", "--memory")).read_text()
    assert f"<module> (leaks);over_time (leaks) {live}\n" in folded
    assert (
        f"over_time (leaks): {live:,} bytes"
        in Path(convert(trace, "m.svg", "--memory")).read_text()
    )
    profile = convert(trace, "m.pprof", "--memory")
    top = run(["go", "tool", "pprof", "-top", "-lines", "-unit=B", profile]).stdout
    assert re.search(
        rf"60003300B .* over_time \(leaks\) {'{}:{}'.format(*marked(LEAKS, 'leak'))}\n", top
    )

    other = play(PYTHON, "in_python").trace
    changes = report("--memory", "--diff", trace, other)["rows"]
    assert {row["name"]: [row[side]["live_bytes"] for side in "ab"] for row in changes[:2]} == {
        "over_time": [live, 0],
        "in_python": [0, about(82)],
    }
    assert report(other) == report("--memory", other)
    assert "over_time (leaks)" in tool("report", "--memory", "--diff", trace, other).stdout


def test_native_frames(serve):
    server = serve()
    ask(server, "library('./allocates.so')")
    with attach("--pid", server.pid, "--events=memory,native") as capture:
        ask(server, "in_c()")
        rows = rows_of(capture.stop().trace)
    assert {mark: rows[mark]["via"]["name"] for mark in IN_C[:4]} == {
        mark: f"with_{mark}" for mark in IN_C[:4]
    }


def test_growth_that_no_allocator_saw_is_unexplained():
    program = """
        import mmap, tempfile, time
        time.sleep(0.3)
        kept = b"x" * 30_000_000
        file = tempfile.TemporaryFile()
        file.truncate(100_000_000)
        mapped = mmap.mmap(file.fileno(), 0)
        for at in range(0, len(mapped), 4096): mapped[at]
        time.sleep(1)
        """
    found = report(trace_command([PYTHON, write("x.py", program)], "--events=memory").trace)
    assert (found["resident_growth_bytes"], found["unexplained_bytes"]) == (about(135), about(105))


def test_bytes_for_each_route():
    program = """
        from own_servers import serve
        kept = []
        def application(environ, start_response):
            block = bytes(1_000_000)
            if "leaks" in environ["PATH_INFO"]:
                kept.append(block)
            return []
        for number in range(30):
            serve(application, f"/leaks/{number}")
            serve(application, "/frees")
        """
    result = trace_command(
        [PYTHON, write("x.py", program)], "--slow=1h", "--events=+memory", env=ENV
    )
    rows = {row["name"]: row for row in report("--memory", "--by=route", result.trace)["rows"]}
    del rows["(outside requests)"]
    assert {
        name: (row["live_bytes"] // MB, row["allocated_bytes"] // MB) for name, row in rows.items()
    } == {
        "GET /leaks/{id}": (pytest.approx(30, abs=1), pytest.approx(30, abs=2)),
        "GET /frees": (pytest.approx(0, abs=1), pytest.approx(30, abs=2)),
    }


def test_the_answer_outlasts_a_kill():
    """SIGKILL is all that a process sees of the kernel's running out of memory."""
    code = "import leaks, os; leaks.in_python(); os.kill(os.getpid(), 9)"
    result = trace_command([PYTHON, "-c", code], "--events=memory", env=ENV, status=137)
    check(result.trace, "bytes", "small")


def test_a_trigger_on_resident_size(serve):
    server = serve()
    with attach("--pid", server.pid, "--events=memory", "--trigger", "rss > 150 MB") as capture:
        ask(server, "in_python()")
        ask(server, "time.sleep(2); large = b'x' * 100_000_000")
        capture.wait_for(rb"a process's resident memory reached")
        result = capture.stop()
    check(result.summary["files"][0], "bytes", "small")
    refusal = run([TRACER, "--trigger=rss>1GB && func==f", "--", "true"], status=125)
    assert "rss>2GB" in refusal.message()


def test_a_rule_can_trigger_on_resident_size(stack):
    host = Host(stack)
    host.configure("[rule leaks]\nall = yes\nevents = memory\ntrigger = rss>150MB")
    host.start()
    server = host.python(
        PYTHON, "env", *map("=".join, ENV.items()), script=write("s.py", RUNS_LINES)
    )
    host.wait_for_processes("leaks", 1)
    ask(server, "in_python(); large = b'x' * 100_000_000")
    trace = wait_until(host.traces)[0]
    check(trace, "bytes", "small")
    assert index_of(trace)["trigger"]["resident_bytes"] >= 150 * MB


def test_a_stored_trace_of_memory_still_opens():
    rows = report("--by=line", ROOT / "tests/samples/format-2-memory.pftrace")["rows"]
    assert [(row["trend"], row["live_bytes"]) for row in rows[:2]] == [
        ("leak", 60_003_300),
        ("level", 24_000_660),
    ]
