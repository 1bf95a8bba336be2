"""duration, the patterns, --hide and --within."""

import os
import signal
import time

import pytest
from attaching import answer, attach, target
from harness import OWN_CODE, run, trace_command, tree, wait_until, write
from perfetto import outline, outlines, query
from rig import PYTHONS, each_mechanism, three_sources
from scenes import either_way, play, scene

LONG = "duration>=150ms"
NAPS = """
    def nap(): time.sleep(0.16)
    def slow():
        repeat(3000)
        nap()
        repeat(3000)
    def sum_of_short():
        for _ in range(40): brief()
    def brief(): time.sleep(0.005)
    def fails():
        nap()
        raise KeyError
    def main():
        repeat(10)
        slow()
        sum_of_short()
        try: fails()
        except KeyError: leaf()
"""


@either_way
def test_a_short_call_never_reaches_the_ring(source, how):
    result = play(source, how, NAPS + "    main()", "-f", LONG)
    assert outline(result.slices) == tree("""
        main
          slow
            nap
          sum_of_short
          fails
            nap
    """)
    assert result.summary["ring_events"] == 2 * len(result.slices)
    assert min(s.dur for s in result.slices) >= 150_000_000


@each_mechanism
def test_a_long_call_has_its_own_start(source):
    body = """
        def inner(): time.sleep(0.2)
        def outer():
            global began
            began = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            time.sleep(0.6)
            inner()
        before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        outer()
        print(before, began)
    """
    result = play(source, "launch", body, "-f", LONG + ", depth<=1")
    before, began = map(int, result.stdout.split())
    assert outline(result.slices) == "outer\n"
    assert before - 50_000 < result.slices[0].ts < began + 50_000


@either_way
@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)", "exec"])
def test_a_long_call_that_never_returns_is_kept(source, how, ending):
    body = f"""
        def last(): {ending.replace("exec", "os.execv('/bin/true', ['true'])")}
        def stuck(): time.sleep(1000)
        def main():
            threading.Thread(target=stuck).start()
            time.sleep(0.16)
            last()
        main()
    """
    with scene(source, how, body, "-f", LONG) as running:
        running.go_on()
        result = running.finish(128 + 9 if "kill" in ending else 0)
    # Ending can itself take long, while the kernel removes the probes of other tests.
    slices = [s for s in result.slices if s.function != "last" or s.dur < 150_000_000]
    assert outlines(slices) == {"main [cut end]\n": 1, "stuck [cut end]\n": 1}


@three_sources
def test_a_thread_that_is_still_ending_as_its_process_does(source):
    """Older kernels release a thread's robust mutexes before they tell BPF of its end."""
    body = """
        import ctypes
        libc, robust, mutex = ctypes.CDLL(None), (ctypes.c_long * 8)(), (ctypes.c_long * 8)()
        libc.pthread_mutexattr_setrobust(robust, 1)
        libc.pthread_mutex_init(mutex, robust)
        def ends():
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            libc.pthread_mutex_lock(mutex)
            locked.set()
            time.sleep(0.16)
            libc.pthread_exit(None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        locked = threading.Event()
        threading.Thread(target=ends).start()
        locked.wait()
        libc.pthread_mutex_lock(mutex)
        os._exit(0)
    """
    result = play(source, "launch", body, "-f", LONG)
    assert [s.function for s in result.slices] == ["ends"]


@either_way
def test_a_long_open_call_is_in_the_file_before_it_ends(source, how):
    body = "def inner(): wait()\ndef main(): inner()\nmain()"
    with scene(source, how, body, "-f", LONG) as running:
        running.go_on()
        running.until_waiting()
        time.sleep(1)
        wait_until(lambda: query("t.pftrace", "select 1 from slice", unended=True)[0][1:])
        running.go_on()
        assert outline(running.finish().slices) == "main\n  inner\n"


@three_sources
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-f", "duration>=100ms"], "a [cut both]\n  b [cut start]\n    c [cut start]\n"),
        (["-f", "duration>=1h"], ""),
        (["--hide", "b()"], "a [cut both]\n  leaf\n"),
        (["--within", "b"], "a [cut both]\n  b [cut start]\n    c [cut start]\n      leaf\n"),
        (
            ["--within", "leaf", "--exclude", "b()"],
            "a [cut both]\n  c [cut start]\n    leaf\n  leaf\n",
        ),
    ],
)
def test_calls_that_were_running_at_attach(source, flags, expected):
    write(
        "x.py",
        """
        import os
        def leaf(): pass
        def c(): os.write(1, b"in\\n"); os.read(0, 1); leaf()
        def b(): c()
        def a(): b(); leaf(); os.write(1, b"out\\n"); os.read(0, 1)
        a()
        """,
    )
    flags = ["--probes", source.probes, "-f", OWN_CODE, "--exclude", "<module>()", *flags]
    with target([source.python.path, "x.py"]) as program:
        answer(program)
        with attach(*flags, "--pid", program.pid) as capture:
            time.sleep(0.6)
            os.write(program.stdin.fileno(), b"x")
            answer(program)
            assert outline(capture.stop(signal.SIGINT).slices) == expected


@three_sources
def test_a_fork_keeps_the_call_filter(source):
    body = """
        def secret():
            if child := os.fork():
                os.waitpid(child, 0)
            leaf()
            return child
        def after(): time.sleep(0.16)
        def main():
            child = secret()
            after()
            if not child: os._exit(0)
        main()
    """
    result = play(source, "launch", body, "--hide", "secret()", "-f", LONG)
    assert outlines(result.slices) == {"main\n  after\n": 1, "main [cut both]\n  after\n": 1}


def write_packages():
    write("mypkg/__init__.py")
    write("mypkg/io.py", "def poll(then): then()\ndef read(): pass")
    write("zmq/sugar/core.py", "def poll(then): then()\ndef send(): pass")


CALLS_PACKAGES = """
    def main():
        mypkg.io.poll(mypkg.io.read)
        zmq.sugar.core.poll(zmq.sugar.core.send)
    main()
"""
IMPORTS = "import mypkg.io, zmq.sugar.core"


def named_tree(slices):
    return " ".join("." * s.depth + f"{s.module.partition('.')[0]}:{s.function}" for s in slices)


@either_way
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--include", "mypkg/*", "--include", "send()"], "mypkg:poll .mypkg:read zmq:send"),
        (["--exclude", "poll()"], "scene:main .mypkg:read .zmq:send"),
        (["--exclude", "zmq/*/poll()"], "scene:main .mypkg:poll ..mypkg:read .zmq:send"),
        (["--hide", "{cwd}/zmq/*/poll()"], "scene:main .mypkg:poll ..mypkg:read"),
    ],
)
def test_patterns(source, how, flags, expected):
    write_packages()
    flags = [flag.format(cwd=os.getcwd()) for flag in flags]
    result = play(source, how, CALLS_PACKAGES, *flags, imports=IMPORTS)
    assert named_tree(result.slices) == expected
    assert result.summary["unmatched"] == []
    assert result.summary["ring_events"] == 2 * len(result.slices)


@pytest.mark.parametrize("python", ["conda-3.8", "conda-3.13"])
def test_a_script_is_matched_however_its_path_was_typed(python):
    write("x.py", "pass")
    write("work/y.py", "pass")
    os.chdir("work")

    def matches(pattern, script):
        return trace_command([PYTHONS[python].path, script], "--include", pattern).summary["calls"]

    assert matches("../x.py", "../x.py") == 1
    assert matches(os.path.abspath("y.py"), "./y.py") == 1
    assert matches(".", "y.py") == 1
    assert matches(".", os.path.abspath("../x.py")) == 0


@either_way
def test_a_pattern_that_matched_nothing_is_named(source, how):
    write_packages()
    flags = ["--exclude", "read()", "--exclude", "raed()", "--hide", "zqm/*", "--stop-on", "mian"]
    result = play(source, how, CALLS_PACKAGES, *flags, imports=IMPORTS)
    assert result.summary["unmatched"] == ["raed()", "zqm/*", "mian"]
    assert "warning: --exclude 'raed()' matched no function that ran" in result.stderr
    assert "'read()'" not in result.stderr


@either_way
def test_hiding_survives_recursion_exceptions_and_generators(source, how):
    body = """
        def noisy(n):
            leaf()
            if n: noisy(n - 1)
            else: raise KeyError
        def noisy_items():
            for _ in range(2): yield leaf()
        def shown(): pass
        def main():
            try: noisy(400)
            except KeyError: shown()
            for _ in noisy_items(): shown()
        main()
    """
    result = play(source, how, body, "--hide", "noisy*()")
    assert outline(result.slices) == "main\n" + "  shown\n" * 3
    assert result.summary["too_deep"] == 0


@either_way
def test_within(source, how):
    body = """
        def handle(again):
            leaf()
            if again: handle(False)
        def route(wanted):
            leaf()
            if wanted: handle(True)
            leaf()
        def serve():
            repeat(2000)
            route(False)
            route(True)
            handle(False)
        serve()
        for function in repeat, handle:
            thread = threading.Thread(target=function, args=[0])
            thread.start()
            thread.join()
    """
    result = play(source, how, body, "--within", "handle")
    main = tree("""
        serve
          route
            handle
              leaf
              handle
                leaf
          handle
            leaf
    """)
    assert outlines(result.slices) == {main: 1, "handle\n  leaf\n": 1}
    assert result.summary["ring_events"] == 2 * len(result.slices)


@three_sources
def test_within_at_any_depth(source):
    body = """
        def down(n): down(n - 1) if n else handle()
        def handle(): leaf()
        down(599)
        repeat(1)
    """
    result = play(source, "launch", body, "--within", "handle")
    assert [(s.function, s.depth) for s in result.slices] == [("down", n) for n in range(512)]
    assert result.summary["too_deep"] == 600 + 2 - 512


def test_the_summary_gives_a_filter_for_the_hottest_functions():
    write(
        "it's hot.py",
        """
        class Cart:
            def total(self): pass
        def tiny(): pass
        def rare(): pass
        for _ in range(6000): tiny()
        for _ in range(3900): Cart().total()
        for _ in range(98): rare()
        """,
    )
    command = [PYTHONS["conda-3.13"].path, "it's hot.py"]
    result = trace_command(command, "-f", OWN_CODE)
    assert [(f["name"], f["calls"]) for f in result.summary["hottest"]] == [
        ("tiny", 6000),
        ("Cart.total", 3900),
    ]
    assert "most calls: 60% tiny (it's hot), 6,000 calls\n" in result.stderr
    pasted = result.stderr.partition("to drop 99% of the calls, add: ")[2].splitlines()[0]
    assert result.summary["suggested_filter_drops"] == 9900

    words = run(["sh", "-c", f"printf '%s\\n' {pasted}"]).stdout.splitlines()
    assert words == ["--filter", result.summary["suggested_filter"]]
    assert len(trace_command(command, "-f", OWN_CODE, *words).slices) == 100
