"""Popular tools that hook the interpreter themselves give what they would untraced, and so do we."""

import json
import os
import socket

import pytest
from attaching import answer, ask, attach, target
from harness import TIMEOUT, command_line, finish, run, spawn, trace_command, tree, write
from perfetto import outline, outlines
from rig import RIG, sources

WORK = """
    import threading, time
    def leaf():
        kept.append(bytearray(1 << 20))
        end = time.perf_counter() + 0.02
        while time.perf_counter() < end: pass
    def work():
        for _ in range(3): leaf()
    def both():
        work()
        thread = threading.Thread(target=work); thread.start(); thread.join()
    kept = []
    """
WORK_TREE = "work\n" + "  leaf\n" * 3
ONLY_WORK = "module==x, func==work or func==leaf"
# Each prints what the tool found, and that is beside it.
PROFILERS = {
    "memray": (
        """
        import memray, os
        with memray.Tracker("m.bin"): both()
        records = memray.FileReader("m.bin").get_allocation_records()
        print([[frame[0] for frame in r.stack_trace()[:2]] for r in records if 1 << 20 <= r.size < 2 << 20 and r.allocator != memray.AllocatorType.MMAP])
        os.unlink("m.bin")
        """,
        [["leaf", "work"]] * 6,
    ),
    "pyinstrument": (
        """
        import pyinstrument
        with pyinstrument.Profiler() as profiler: both()
        stacks = [[name.partition("\\0")[0] for name in stack] for stack, _ in profiler.last_session.frame_records]
        print(any(stack[-3:] == ["both", "work", "leaf"] for stack in stacks))
        """,
        True,
    ),
    "yappi": (
        """
        import yappi
        yappi.start(); both(); yappi.stop()
        print(sorted((s.name, s.ncall) for s in yappi.get_func_stats() if s.name in ("leaf", "work")))
        """,
        [("leaf", 6), ("work", 2)],
    ),
    "viztracer": (
        """
        import viztracer
        with viztracer.VizTracer(verbose=0, ignore_c_function=True, output_file="v.json") as tracer: both()
        print(sum(event["name"].startswith("leaf") for event in tracer.data["traceEvents"]))
        """,
        6,
    ),
    "line_profiler": (
        """
        import line_profiler
        profiler = line_profiler.LineProfiler(leaf)
        with profiler: both()
        print([lines[0][1] for lines in profiler.get_stats().timings.values()])
        """,
        [3],
    ),
}


def with_tools(source):
    return {**os.environ, "PYTHONPATH": str(RIG / f"other_tools/3.{source.python.minor}")}


@sources("conda-3.10-bridge", "conda-3.11-bridge", "system-bridge")
@pytest.mark.parametrize("events", ["-c", "+c"])
@pytest.mark.parametrize("tool", PROFILERS)
def test_profilers(source, events, tool):
    body, expected = PROFILERS[tool]
    command = [source.python.path, write("x.py", tree(WORK) + tree(body))]
    result = trace_command(
        command,
        f"--events={events}",
        "--exclude=perf_counter()",
        "-f",
        ONLY_WORK,
        env=with_tools(source),
    )
    assert result.stdout == run(command, env=with_tools(source)).stdout == f"{expected}\n"
    assert outlines(result.slices) == {WORK_TREE: 2}


def debug(source, prefix):
    """Plays the IDE: stops at each call of leaf(), and returns the lines where it did."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        words = [source.python.path, "-m", "pydevd", "--json-dap-http", "--client", "127.0.0.1"]
        words += ["--port", server.getsockname()[1], "--file", os.path.abspath("x.py")]
        environment = {**with_tools(source), "PYDEVD_USE_FRAME_EVAL": "YES"}
        process = spawn(list(map(str, prefix + words)), env=environment)
        connection = server.accept()[0]
        connection.settimeout(30)
        link = connection.makefile("rb")

        def request(command, **arguments):
            message = {"type": "request", "seq": 1, "command": command, "arguments": arguments}
            body = json.dumps(message).encode()
            connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

        request("initialize", adapterID="test")
        request("launch")
        request(
            "setBreakpoints", source={"path": os.path.abspath("x.py")}, breakpoints=[{"line": 3}]
        )
        request("configurationDone")
        stops = []
        for header in link:
            message = json.loads(link.read(int(header.split()[1]) + 2))
            if message.get("event") == "stopped":
                request("stackTrace", threadId=message["body"]["threadId"])
            elif message.get("command") == "stackTrace":
                stops.append([(f["name"], f["line"]) for f in message["body"]["stackFrames"][:2]])
                request("continue", threadId="*")
            elif message.get("event") == "terminated":
                break
        link.close()
        connection.close()
        return stops, finish(process)


@sources("conda-3.10-bridge")
def test_pydevd_with_its_frame_evaluation_hook(source):
    write("x.py", tree(WORK) + "both()\n")
    stops, result = debug(source, command_line([], "-f", ONLY_WORK))
    assert stops == debug(source, [])[0] == [[("leaf", 3), ("work", 7)]] * 6
    assert outlines(result.slices) == {WORK_TREE: 2}
    assert "warning" not in result.stderr


COMPILED = """
    import os, sys, torch
    graphs = []
    def backend(graph, inputs): graphs.append(graph); return graph.forward
    @torch.compiler.disable
    def outside(x):
        if waits: os.write(1, b"ready\\n"); os.read(0, 1); waits.pop()
        return leaf(x)
    def leaf(x): return x
    @torch.compile(backend=backend)
    def model(x): return outside(x.relu() + 1) * 2
    def step(): return model(torch.ones(2)).tolist()
    waits = []
    step()
    waits += sys.argv[1:]
    results = [step() for _ in range(3)]
    print(results, len(graphs), flush=True)
    """
RESULT = f"{[[4.0, 4.0]] * 3} 2"
STEP = "step\n  outside\n    leaf\n"
ONLY_STEPS = "module==x, func==step or func==outside or func==leaf"
TORCHES = {"3.11": RIG / "other_tools/torch/bin/python", "3.13": RIG / "torch/bin/python"}


@pytest.mark.parametrize("version", TORCHES)
def test_torch_compile(version):
    result = trace_command([TORCHES[version], write("x.py", COMPILED)], "-f", ONLY_STEPS)
    assert result.stdout == RESULT + "\n"
    assert outline(result.slices) == STEP * 4
    assert "warning" not in result.stderr


@pytest.mark.parametrize("version", TORCHES)
def test_attaching_while_torch_compile_has_the_hook(version):
    """Another thread stays inside a compiled function, so the hook is never off."""
    holder = """
        import threading, torch
        held = threading.Event()
        def hold():
            torch._C._dynamo.eval_frame.set_eval_frame(False)
            held.set(); threading.Event().wait()
        threading.Thread(target=hold, daemon=True).start(); held.wait()
        """
    with target(
        [TORCHES[version], write("x.py", tree(holder) + tree(COMPILED)), "wait"]
    ) as process:
        assert answer(process) == "ready"
        with attach("--pid", process.pid, "-f", ONLY_STEPS) as capture:
            assert ask(process) == RESULT
            result = capture.wait()
    assert (
        outline(result.slices) == "step [cut start]\n  outside [cut start]\n    leaf\n" + STEP * 2
    )
    assert "warning" not in result.stderr
