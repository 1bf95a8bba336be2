"""Programs that forbid themselves the cycle counter, or system calls, in mid-capture."""

import os
import time

import pytest
from attaching import attach, descendants, has_ended, kill
from harness import call_number, run, trace, trace_command, tree, wait_until, write
from perfetto import outline
from requesting import with_frameworks
from rig import PROGRAMS, sources
from scenes import play, scene


def build_extension(source, way):
    if "extension" in way:
        ask = "import sysconfig; print(sysconfig.get_path('include'), end='')"
        headers = run([source.python.path, "-c", ask]).stdout
        run(["gcc", "-shared", "-fPIC", f"-I{headers}", PROGRAMS / "confine.c", "-oconfine.so"])


NO_COUNTER = {
    "ctypes": "import ctypes; ctypes.CDLL(None).prctl(26, 2, 0, 0, 0)",
    "c_int": "import ctypes as c; c.CDLL(None).prctl(c.c_int(26), c.c_ulong(2))",
    "syscall": "import ctypes as c; c.CDLL(None).syscall(c.c_long(157), 26, 2)",
    "pointer": "import ctypes as c; p = c.cast(c.CDLL(None).prctl, c.c_void_p); "
    "c.CFUNCTYPE(c.c_int, c.c_int, c.c_long).from_address(c.addressof(p))(26, 2)",
    "cffi": "import cffi; f = cffi.FFI(); f.cdef('int prctl(int, long);'); f.dlopen(None).prctl(26, 2)",
    "extension": "import confine; confine.call(-1, 26, 2)",
    "python-prctl": "import prctl; prctl.set_tsc(prctl.TSC_SIGSEGV)",
}
x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the numbers are x86-64's")


@x86
@sources("system-bridge")
@pytest.mark.parametrize("way", NO_COUNTER)
def test_each_way_to_forbid_the_cycle_counter(source, way):
    """Debian's build reads a clock to print and to exit, and so dies of that even untraced."""
    build_extension(source, way)
    script = f"""
        def step(): pass
        step()
        {NO_COUNTER[way]}
        for _ in range(100): step()
        import os; os.write(1, b"alive\\n"); os._exit(0)
        """
    result = trace(source, write("x.py", script), filter="func==step")
    assert (result.stdout, outline(result.slices)) == ("alive\n", "step\n" * 101)


@x86
@sources("conda-3.9-bridge", "conda-3.14-bridge")
@pytest.mark.parametrize("how", ["launch", "attach"])
def test_times_and_durations_hold_without_the_cycle_counter(source, how):
    """Such a program can't use Python's clocks, which read the counter too."""
    imports = f"{NO_COUNTER['ctypes']}\nusleep = ctypes.CDLL(None).usleep\n"
    body = """
        def slow(): usleep(200_000)
        repeat(100); slow(); repeat(100)
        os._exit(0)
        """
    imports = "import os, sys, threading, time\n" + imports
    with scene(
        source, how, body, filter="func!=<module>, duration>=150ms", imports=imports
    ) as running:
        began = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        running.go_on()
        [slow] = running.finish().slices
        assert running.program.wait() == 0
    assert (slow.function, slow.cut) == ("slow", None)
    assert began <= slow.ts <= slow.ts + 200e6 <= slow.ts + slow.dur
    assert slow.ts + slow.dur <= time.clock_gettime_ns(time.CLOCK_BOOTTIME)


# What these programs need untraced. Any other call kills the process.
NEEDED = "read write brk mmap munmap futex exit_group"
LIBSECCOMP = """
import ctypes
lib = ctypes.CDLL("libseccomp.so.2")
lib.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(lib.seccomp_init({otherwise}))
for name in {calls!r}.encode().split():
    lib.seccomp_rule_add(rules, {action}, lib.seccomp_syscall_resolve_name(name), 0)
"""
KILL, ALLOW = 0x80000000, 0x7FFF0000
ONLY_NEEDED = LIBSECCOMP.format(otherwise=KILL, calls=NEEDED, action=ALLOW)
LOAD = "assert lib.seccomp_load(rules) == 0"
EXPORTED = """
import os, struct
out, into = os.pipe()
lib.seccomp_export_bpf(rules, into)
code = ctypes.create_string_buffer(steps := os.read(out, 4096))
header = ctypes.create_string_buffer(struct.pack("HP", len(steps) // 8, ctypes.addressof(code)))
at = ctypes.addressof(header)
"""
WAYS = {
    "libseccomp": LOAD,
    "ctypes": "ctypes.CDLL(None).prctl(22, ctypes.c_long(2), header)",
    "syscall": "ctypes.CDLL(None).syscall({seccomp}, 1, 1, header)",
    "cffi": "import cffi; f = cffi.FFI(); f.cdef('int seccomp_load(long);'); "
    "f.dlopen('./libcopy.so').seccomp_load(rules.value)",
    "extension": "import confine; confine.call(-1, 22, 2, at)",
    "extension-syscall": "import confine; confine.call({seccomp}, 1, 0, at)",
}
# A relative path has the bridge ask for the working directory.
AFTER = """
exec(compile("def after(n): return n and after(n - 1)\\nafter(300)", "main.py", "exec"))
os.write(1, b"alive\\n"); os._exit(0)
"""


def assert_ended_by_the_filter(result):
    assert result.named("gap") == ["forbidden by a seccomp filter"]
    assert "it added a seccomp filter" in result.summary["processes"][-1]["reason"]


@sources("system-bridge")
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_add_a_filter(source, way):
    build_extension(source, way)
    run(["sh", "-c", "cp /usr/lib/*/libseccomp.so.2 libcopy.so"])
    confine = WAYS[way].format(seccomp=call_number("seccomp"))
    script = write("x.py", f"{ONLY_NEEDED}{EXPORTED}def before(): pass\nbefore()\n{confine}{AFTER}")
    result = trace(source, script, filter="module==x")
    assert (result.stdout, outline(result.slices)) == ("alive\n", "<module> [cut end]\n  before\n")
    assert_ended_by_the_filter(result)


BRIDGES = "conda-3.9-bridge", "conda-3.11-bridge", "conda-3.13-bridge", "conda-3.14t-bridge"


@sources(*BRIDGES)
@pytest.mark.parametrize("events", ["python", "+c,+memory,+requests"])
def test_a_filter_from_a_library_that_was_there_before_the_attach(source, events):
    body = f"repeat(2)\n{LOAD}\nrepeat(3); wait(); repeat(3){AFTER}"
    with scene(source, "attach", body, "--events", events, imports=ONLY_NEEDED) as running:
        running.go_on()
        running.until_waiting()
        result = running.capture.stop()
        assert running.program.communicate("\n")[0] == "alive\n"
    assert [one.function for one in result.slices] == ["repeat", "leaf", "leaf"]
    assert_ended_by_the_filter(result)


@sources("system-bridge", "conda-3.13-bridge", "conda-3.14t-bridge")
def test_a_filter_from_an_extension_that_was_there_before_the_attach(source):
    """Nothing in the process is named for seccomp, and it loads nothing more."""
    build_extension(source, "extension")
    run(["sh", "-c", "cp /usr/lib/*/libseccomp.so.2 libcopy.so"])
    imports = ONLY_NEEDED.replace("libseccomp.so.2", "./libcopy.so") + EXPORTED + "import confine\n"
    body = f"repeat(2)\nassert confine.call(-1, 22, 2, at) == 0{AFTER}"
    with scene(source, "attach", body, imports=imports) as running:
        assert running.program.communicate("\n")[0] == "alive\n"
        result = running.finish()
    assert [one.function for one in result.slices] == ["repeat", "leaf", "leaf"]
    assert_ended_by_the_filter(result)


@sources("conda-3.13-bridge")
def test_a_pointer_to_prctl_in_read_only_memory_is_left_as_it_is(source):
    script = """
        import ctypes as c, mmap
        libc, page = c.CDLL(None), mmap.mmap(-1, 4096)
        slot = c.c_void_p.from_buffer(page)
        slot.value = address = c.cast(libc.prctl, c.c_void_p).value
        assert libc.mprotect(c.byref(slot), 4096, mmap.PROT_READ) == 0
        prctl = c.CFUNCTYPE(c.c_int, c.c_int).from_address(c.addressof(slot))
        print(prctl(3), slot.value == address, c.addressof(prctl) == c.addressof(slot))
        """
    assert trace(source, write("x.py", script)).stdout == "1 True True\n"


@sources(*BRIDGES)
def test_a_filter_that_comes_after_the_tracer_was_killed(source):
    """With no Python call in between, the bridge has yet to clear up."""
    body = """
        load = lib.seccomp_load
        repeat(2); os.write(1, b"waiting\\n"); os.read(0, 1)
        assert load(rules) == 0
        repeat(3); os.write(1, b"alive\\n"); os._exit(0)
        """
    with scene(source, "attach", body, imports=ONLY_NEEDED) as running:
        running.go_on()
        running.until_waiting()
        tracer = [client := running.capture.process.pid, *descendants(client)]
        kill(*tracer)
        wait_until(lambda: all(map(has_ended, tracer)))
        assert running.program.communicate("\n")[0] == "alive\n"


@sources(*BRIDGES)
def test_a_filter_that_forbids_something_else_changes_nothing(source):
    body = f"""
        {LOAD}
        thread = threading.Thread(target=repeat, args=[2]); thread.start(); thread.join()
        if not os.fork(): repeat(3); os._exit(0)
        os.wait()
        """
    imports = LIBSECCOMP.format(otherwise=ALLOW, calls="mount connect", action=KILL)
    result = play(source, "launch", body, filter="func==leaf", imports=imports)
    assert (len(result.slices), result.named("gap")) == (5, [])


@sources(*BRIDGES)
def test_only_the_fork_that_adds_a_filter_stops_being_recorded(source):
    body = f"""
        if not os.fork(): leaf(); {LOAD}; repeat(10); os._exit(0)
        assert os.wait()[1] == 0
        repeat(2)
        """
    result = play(source, "launch", body, filter="func==leaf", imports=ONLY_NEEDED)
    assert len(result.slices) == 3
    assert ["reason" in one for one in result.summary["processes"]] == [False, True]
    assert_ended_by_the_filter(result)


@sources("conda-3.11-bridge", "conda-3.13-bridge")
@pytest.mark.parametrize(("forbidden", "recorded"), [("mount", 6), ("mremap", 3)])
def test_an_async_server_that_adds_a_filter_serves_every_request(source, forbidden, recorded):
    script = LIBSECCOMP.format(otherwise=ALLOW, calls=forbidden, action=KILL) + tree(f"""
        import asyncio, own_servers, uvloop
        async def application(scope, receive, send):
            await asyncio.sleep(0.01)
            print(scope["path"], len(bytes(10**6)))
        async def main():
            for batch in "ab":
                await asyncio.gather(*(own_servers.serve_async(application, "/" + batch) for _ in range(3)))
                {LOAD}
        uvloop.run(main())
        """)
    flags = "--probes=bridge", "--slow=1ms", "--events=+memory,+async,+c"
    command = [source.python.path, "-B", write("x.py", script)]
    result = trace_command(command, *flags, env=with_frameworks(source.python))
    assert result.stdout == "/a 1000000\n" * 3 + "/b 1000000\n" * 3
    assert len(result.named("request")) == recorded


@sources("conda-3.13-bridge")
def test_a_later_capture_is_told_of_a_filter_whose_thread_has_ended(source):
    body = """
        thread = threading.Thread(target=lib.seccomp_load, args=[rules])
        thread.start(); thread.join()
        wait(); repeat(2); wait()
        """
    imports = LIBSECCOMP.format(otherwise=ALLOW, calls="mremap", action=KILL)
    with scene(source, "attach", body, imports=imports) as running:
        running.go_on()
        running.until_waiting()
        running.capture.stop()
        with attach("--pid", running.program.pid, "-f", "func==leaf") as capture:
            running.go_on()
            running.until_waiting()
            assert_ended_by_the_filter(capture.stop())


@sources("conda-3.13-bridge")
def test_the_hooks_pass_other_calls_on(source):
    """mmap has all six arguments. A filter that the kernel refuses is never read."""
    build_extension(source, "extension")
    script = f"""
        import confine, ctypes, os
        def leaf(): pass
        os.pwrite(fd := os.open("data", os.O_CREAT | os.O_RDWR), b"second", 65536)
        print(ctypes.string_at(confine.call({call_number("mmap")}, 0, 6, 1, 1, fd, 65536), 6))
        print(confine.call(-1, 22, 2, 8), confine.call({call_number("seccomp")}, 0, 1, 0))
        leaf()
        """
    result = trace(source, write("x.py", tree(script)), filter="func==leaf")
    assert (result.stdout, outline(result.slices)) == ("b'second'\n-1 -1\n", "leaf\n")
