"""3.8 to 3.11: the frame evaluation hook leaves code its speed and its stack, and misses nothing."""

import os
import time

import pytest
from attaching import answer, ask, attach, target
from harness import run, trace, trace_command, tree, write
from perfetto import outline, outlines
from rig import PROGRAMS, sources, with_libraries
from scenes import play, scene

hooked = sources("conda-3.8-bridge", "conda-3.9-bridge", "conda-3.10-bridge", "system-bridge")
two_kinds = sources("conda-3.9-bridge", "conda-3.11-bridge")
each_way = pytest.mark.parametrize("how", ["launch", "attach"])
WITH_HOOKS = {**os.environ, "PYTHONPATH": str(PROGRAMS), "PYTHONDONTWRITEBYTECODE": "1"}


@sources("system-bridge")
@each_way
def test_appending_to_a_string_stays_linear(source, how):
    """Even in the frame that was running at attach, and after a deep recursion."""
    body = """
        import dis, hooks
        def down(n): return n and down(n - 1)
        def append():
            text = ""
            for _ in range(100): text += "x"
        sys.setrecursionlimit(10**6)
        down(50_000)
        append()
        print("INPLACE_ADD_UNICODE" in dis.Bytecode(append, adaptive=True).dis(), hooks.has_profile_function(), flush=True)
        """
    with scene(source, how, body, filter="func==append", env=WITH_HOOKS) as running:
        assert ask(running.program) == "True False"
        assert outline(running.finish().slices) == "append\n"


@sources("system-bridge", "conda-3.11-bridge")
@each_way
def test_every_getitem_is_seen_however_it_came_to_be_one(source, how):
    """3.11.2 inlines it past the hook, even at its first call. Afterwards it may again."""
    imports = tree("""
        import dis
        class Early:
            def __getitem__(self, index): pass
        def subscript(item):
            for n in range(30):
                if n >= 20: item[n]
        def get(self, index): pass
        def made(self, index): pass
        subscript(Early())
        """)
    body = """
        class Late:
            def __getitem__(self, index): pass
        class Assigned: pass
        Assigned.__getitem__ = get
        subscript(Early())
        for kind in Late, Assigned, type("Made", (), {"__getitem__": made}):
            type(subscript)(subscript.__code__.replace(), globals())(kind())
        wait()
        class Last:
            def __getitem__(self, index): pass
        subscript.__code__ = subscript.__code__.replace()
        leaf(); subscript(Last())
        print("SUBSCR_GETITEM" in dis.Bytecode(subscript, adaptive=True).dis(), flush=True)
        """
    wanted = "func==__getitem__ or func==get or func==made"
    with scene(source, how, body, filter=f"({wanted})", imports=imports) as running:
        running.go_on()
        running.until_waiting()
        if how == "attach":
            result = running.capture.stop()
            assert ask(running.program) == "True"
        else:
            running.go_on()
            result = running.finish()
    own = "__getitem__\n" * 10
    before = own if how == "launch" else ""
    assert outline(result.slices) == before + own * 2 + "get\n" * 10 + "made\n" * 10 + before


DEEP = """
    import _thread, ctypes, resource, sys, threading
    sys.setrecursionlimit(10**7)
    def leaf(): pass
    def down(n): return down(n - 1) if n else leaf()
    def work(): down(DEPTH); leaf()
    """


def descent(indent, levels):
    return "".join("  " * (indent + n) + "down\n" for n in range(levels))


@sources("system-bridge", "conda-3.11-bridge")
@pytest.mark.parametrize("filter", ["func==work or func==down or func==leaf", "func==leaf"])
def test_recursion_that_needs_no_c_stack_untraced(source, filter):
    script = f"""{DEEP}
    DEPTH = 100_000
    work()
    for size in 32 << 10, 256 << 10:
        threading.stack_size(size)
        thread = threading.Thread(target=work); thread.start(); thread.join()
    resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, -1))
    work()
    """
    result = trace(source, write("x.py", script), filter=filter)
    if "down" in filter:
        one = "work\n" + descent(1, 511) + "  leaf\n"
        assert result.summary["too_deep"] == 4 * (100_002 - 511)
    else:
        one = "leaf\n" * 2
    assert outlines(result.slices) == {one * 2: 1, one: 2}


@sources("conda-3.8-bridge", "conda-3.10-bridge")
def test_recursion_that_nearly_fills_the_c_stack_untraced(source):
    script = f"""{DEEP}
    DEPTH = int(sys.argv[1])
    threading.stack_size(1 << 20)
    threading.Thread(target=work).start()
    """
    search = """
        low=100; high=20000
        while [ $((high - low)) -gt 10 ]; do
            middle=$(((low + high) / 2))
            if "$@" $middle; then low=$middle; else high=$middle; fi
        done; echo $low"""
    words = ["sh", "-c", f"ulimit -c 0; {search}", "sh", source.python.path, write("x.py", script)]
    depth = int(run(words).stdout) * 95 // 100
    assert 1000 < depth < 10_000
    result = trace(source, "x.py", depth, filter="func==work or func==down or func==leaf")
    assert outline(result.slices) == "work\n" + descent(1, 511) + "  leaf\n"
    assert result.summary["too_deep"] == depth + 2 - 511


@sources("conda-3.11-bridge")
def test_deep_greenlets_that_switch_at_every_level(source):
    script = """
        import greenlet, sys, threading
        sys.setrecursionlimit(10**6)
        def leaf(): pass
        def down(n):
            home.switch()
            return down(n - 1) if n else leaf()
        def work():
            global home
            home, other = greenlet.getcurrent(), greenlet.greenlet(down)
            other.switch(1500)
            while other: leaf(); other.switch()
        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
        """
    result = trace(source, write("x.py", script), filter="func==leaf", env=with_libraries(source))
    assert outline(result.slices) == "leaf\n" * 1502


@sources("system-bridge")
def test_other_threads_stay_exact_while_one_goes_deep_and_back(source):
    script = f"""{DEEP}
    import hooks, time
    def dive(n): return n and dive(n - 1)
    def pair(): leaf(); leaf()
    def beside():
        for _ in range(10_000): pair()
    def dives():
        while any(map(threading.Thread.is_alive, others)): dive(300)
    def parks(n): return parks(n - 1) if n else (parked.release(), done.acquire())
    sys.setswitchinterval(1e-5)
    others = [threading.Thread(target=beside) for _ in range(3)]
    for thread in others: thread.start()
    threading.stack_size(128 << 10)
    diver = threading.Thread(target=dives); diver.start(); diver.join()

    parked, done = _thread.allocate_lock(), _thread.allocate_lock()
    parked.acquire(); done.acquire()
    threading.Thread(target=parks, args=[1000]).start()
    parked.acquire(); time.sleep(0.2)
    print(hooks.has_profile_function())
    done.release()
    """
    wanted = "func==beside or func==pair or func==leaf"
    result = trace(source, write("x.py", script), filter=wanted, env=WITH_HOOKS)
    assert outlines(result.slices) == {"beside\n" + "  pair\n    leaf\n    leaf\n" * 10_000: 3}
    assert result.stdout == "False\n"


@two_kinds
def test_calls_from_before_the_attach_end_at_the_next_call_however_deep(source):
    imports = tree("""
        import os, sys
        sys.setrecursionlimit(10**4)
        def leaf(): pass
        def down(n):
            if n: down(n - 1)
            else: os.write(1, b"ready\\n"); os.read(0, 1); leaf()
            if n >= 2997: leaf()
        down(3000)
        leaf()
        os._exit(0)
        """)
    found = outline(play(source, "attach", "", imports=imports).slices)
    running = descent(0, 512).replace("\n", " [cut start]\n")
    assert found == running + "".join("  " * depth + "leaf\n" for depth in (4, 3, 2, 1, 0))


@two_kinds
@pytest.mark.parametrize("calls", [True, False], ids=["heard", "unheard"])
@pytest.mark.parametrize("filter", ["duration>=0", "duration>=1ms"])
def test_a_call_from_before_the_attach_ends_though_no_call_follows(source, calls, filter):
    imports = tree(f"""
        import os, threading, time
        def slow(): time.sleep(0.002)
        def other(): lock.acquire(); sum(map(len, (lambda: [])())); os.read(os.pipe()[0], 1)
        def work():
            os.write(1, b"ready\\n"); os.read(0, 1)
            slow() if {calls} else (lock.release(), time.sleep(0.05))
        def main():
            work()
            os.write(1, b"waiting\\n"); os.read(0, 1)
            slow()
        lock = threading.Lock(); lock.acquire()
        threading.Thread(target=other, daemon=True).start()
        main()
        slow()
        os._exit(0)
        """)
    wanted = f"(func==main or func==work or func==slow), {filter}"
    with scene(source, "attach", "", filter=wanted, imports=imports) as running:
        running.go_on()
        running.until_waiting()
        time.sleep(1.2)
        running.go_on()
        slices = running.finish().slices
    inner = "    slow\n" if calls else ""
    assert outline(slices) == f"main [cut start]\n  work [cut start]\n{inner}  slow\nslow\n"
    work, later = slices[1], slices[-2]
    assert later.ts - (work.ts + work.dur) > 0.5e9


@sources("conda-3.11-bridge", "conda-3.13-bridge")
@pytest.mark.parametrize("calls", [True, False], ids=["heard", "unheard"])
def test_a_call_from_before_the_attach_ends_where_a_wait_begins(source, calls):
    program = f"""
        import os, time
        def leaf(): pass
        def main(): os.write(1, b"ready\\n"); os.read(0, 1); {calls} and leaf()
        main()
        time.sleep(1)
        os._exit(0)
        """
    with target([source.python.path, write("sleeps.py", program)]) as process:
        answer(process)
        with attach("--pid", process.pid, "--probes=bridge", "--filter=origin==user") as capture:
            print(file=process.stdin, flush=True)
            slices = capture.wait().parts[0]
    (sleep,) = (found for found in slices if found.category == "idle" and "sleep" in found.name)
    assert sleep.depth == 1 and sleep.dur > 0.99e9


@sources("conda-3.9-bridge", "conda-3.11-bridge", "conda-3.13-bridge")
def test_a_call_that_passes_the_duration_before_the_process_is_entered_is_drawn_once(source):
    """The process is in the middle of a write, so it is entered only when that ends."""
    os.mkfifo("pipe")
    imports = tree("""
        import os, time
        def slow(): time.sleep(0.35)
        def main():
            pipe = os.open("pipe", os.O_RDWR)
            os.write(1, b"ready\\n"); os.write(pipe, bytes(100_000))
            slow()
        main()
        slow()
        os._exit(0)
        """)
    wanted = "(func==main or func==slow), duration>=300ms"
    with scene(source, "attach", "", filter=wanted, imports=imports) as running:
        time.sleep(1)
        with open("pipe", "rb") as pipe:
            assert len(pipe.read(100_000)) == 100_000
        assert outline(running.finish().slices) == "main [cut start]\n  slow\nslow\n"


TOOL = """
    import ctypes, os, sys, threading
    tool = ctypes.PyDLL("./tool.so")
    install, uninstall, is_installed, profile = tool.install, tool.uninstall, tool.is_installed, tool.profile
    frames, profiled, displaced = (ctypes.c_long.in_dll(tool, name) for name in ("frames", "profiled_calls", "displaced"))
    """


def build_tool(source):
    ask_python = "import sysconfig; print(sysconfig.get_path('include'))"
    headers = run([source.python.path, "-c", ask_python]).stdout.strip()
    words = ["gcc", "-w", "-shared", "-fPIC", f"-I{headers}", f"-I{headers}/internal"]
    run([*words, PROGRAMS / "other_tool.c", "-o", "tool.so"])


@sources("conda-3.8-bridge", "conda-3.10-bridge", "conda-3.11-bridge")
@pytest.mark.parametrize("chains", [True, False], ids=["chains", "replaces"])
def test_a_tool_that_takes_the_hook(source, chains):
    build_tool(source)
    script = f"""{TOOL}
    def leaf(): pass
    def work(): leaf(); leaf()
    for _ in range(3):
        install({chains:d}); id(0)
        work()
        print(frames.value, is_installed())
        thread = threading.Thread(target=work); thread.start(); thread.join()
        uninstall(); frames.value = 0
        work()
    """
    result = trace(source, write("x.py", script), filter="func==work or func==leaf")
    assert result.stdout == "3 1\n" * 3
    work = "work\n  leaf\n  leaf\n"
    assert outlines(result.slices) == {work * 6: 1, work: 3}
    assert ("replaced the bridge's frame evaluation hook" in result.stderr) == (not chains)


@sources("conda-3.10-bridge")
def test_a_tool_that_takes_the_hook_without_a_sign_is_found_from_outside(source):
    build_tool(source)
    body = """
        leaf()
        install(0)
        os.write(1, b"waiting\\n"); os.read(0, 1)
        leaf(); leaf()
        print(frames.value, is_installed(), flush=True)
        """
    with scene(source, "launch", body, filter="func==leaf", imports=tree(TOOL)) as running:
        running.go_on()
        running.until_waiting()
        time.sleep(1.5)
        assert ask(running.program) == "2 1"
        result = running.finish()
    assert outline(result.slices) == "leaf\n" * 3
    assert "replaced the bridge's frame evaluation hook" in result.stderr


@sources(*(f"conda-3.{minor}-bridge" for minor in (8, 10, 11, 12, 13, "14t")))
def test_attaching_while_a_tool_has_the_hook(source):
    build_tool(source)
    body = """
        frames.value = 0
        repeat(2)
        print(frames.value, is_installed(), flush=True)
        uninstall()
        repeat(1)
        """
    imports = tree(TOOL) + "install(1)\n"
    with scene(source, "attach", body, imports=imports) as running:
        assert ask(running.program) == "3 1"
        result = running.finish()
    assert outline(result.slices) == "repeat\n  leaf\n  leaf\nrepeat\n  leaf\n"
    assert "warning" not in result.stderr


@sources("conda-3.11-bridge")
def test_a_tool_that_lets_go_of_the_hook_as_we_come(source):
    """That takes the trigger out with it."""
    build_tool(source)
    body = """
        uninstall()
        def busy(): os.write(1, b"waiting\\n"); os.read(0, 1)
        busy()
        repeat(1)
        """
    imports = tree(TOOL) + "install(1)\n"
    with scene(source, "attach", body, filter="func==leaf", imports=imports) as running:
        running.go_on()
        running.until_waiting()
        time.sleep(1.5)
        running.go_on()
        assert outline(running.finish().slices) == "leaf\n"


@sources("conda-3.10-bridge", "conda-3.11-bridge")
@pytest.mark.parametrize("events", ["-c", "+c"])
def test_a_profiler_that_looks_for_its_own_function(source, events):
    build_tool(source)
    script = f"""{TOOL}
    sys.setrecursionlimit(10**6)
    def leaf(): pass
    def down(n): return down(n - 1) if n else leaf()
    def work():
        profile(1); down(3); down(1500); leaf(); profile(0)
    threading.stack_size(1 << 20)
    thread = threading.Thread(target=work); thread.start(); thread.join()
    print(profiled.value, displaced.value)
    """
    command = [source.python.path, write("x.py", script)]
    result = trace_command(command, f"--events={events}", "-f", "func==leaf or func==down")
    assert result.stdout == "1508 0\n"
    assert outline(result.slices) == descent(0, 4) + "        leaf\n" + descent(0, 512) + "leaf\n"
    assert result.summary["too_deep"] == 1502 - 512
    gaps = ["a thread that another tool has hooked"] if events == "+c" else []
    assert result.named("gap") == gaps


@hooked
def test_a_thread_with_both_functions_of_its_own_at_attach(source):
    imports = (
        "import sys; sys.setprofile(eval('lambda *_: None')); sys.settrace(sys.getprofile())\n"
    )
    result = play(source, "attach", "repeat(2)", imports=imports)
    assert (outline(result.slices), result.named("gap")) == ("repeat\n  leaf\n  leaf\n", [])
