"""Ranks, workers, steps, imports and notebooks."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from attaching import attach
from harness import run, trace_command, write
from notebooks import in_notebook, with_ipython
from perfetto import query
from reading import PYTHON, report, tool
from requesting import fetch, serving
from rig import PROGRAMS, RIG, TRACER

TORCHRUN = [RIG / "torch/bin/python", "-m", "torch.distributed.run", "--nproc-per-node=2"]
ON_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize("filter", ["origin==user", "origin==user or module==torch.utils.data"])
def test_one_report_names_the_slow_rank_and_the_slow_dataset(filter, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [*TORCHRUN, *ON_LOOPBACK, PROGRAMS / "ranks.py"]
    trace = trace_command(command, "--filter", filter).trace
    printed = tool("report", "--steps=train_step", trace).stdout
    assert re.search(r"the others wait for rank 1, .* longer in augment \(ranks\)\n", printed), (
        printed
    )
    assert re.search(r"rank 1 waits for data .* loaded in Images.decode \(ranks\)\n", printed)
    assert re.search(r"rank 1 +9 .*! waited for data, loaded in Images.decode", printed)

    found = report("--steps=train_step", trace)
    assert [(r["rank"], r["is_waited_for"]) for r in found["ranks"]] == [(0, False), (1, True)]
    assert Counter(step["role"] for step in found["steps"]) == {"rank 0": 24, "rank 1": 24}
    # On a busy machine, other steps too may have a short wait for data.
    starved = sorted(found["steps"], key=lambda step: step["data_ns"])[-4:]
    assert sorted((s["role"], s["number"], s["cause"]) for s in starved) == [
        (f"rank {rank}", number, "data") for rank in (0, 1) for number in (9, 20)
    ]
    for step in found["steps"]:
        assert step["callees"][0]["name"] == "augment"
        assert (
            sum(step[f"{key}_ns"] for key in ("data", "ranks", "gc", "other_waits"))
            <= step["total_ns"]
        )

    processes = report("--by=process", trace)
    assert [rank["is_waited_for"] for rank in processes["ranks"]] == [False, True]
    workers = [f"DataLoader worker {worker} of rank {rank}" for worker in (0, 1) for rank in (0, 1)]
    roles = [*workers, "rank 0", "rank 1"]
    assert sorted(row["role"] for row in processes["rows"] if "role" in row) == roles
    assert "the others wait for rank 1" in tool("report", "--by=process", trace).stdout
    labels = (
        "select distinct string_value as label from args where string_value glob 'process_role=*'"
    )
    assert sorted(row["label"] for row in query(trace, labels)[0]) == [
        f"process_role={role}" for role in roles
    ]


@pytest.mark.parametrize(
    "start, delays",
    [("job.py", "3 0"), ("job.py", "0 3"), ("job.py", "1 0"), ("-c 'import job'", "0 0")],
)
def test_a_slow_import_does_not_hide_the_rank_that_is_late_at_each_step(start, delays):
    write("heavy.py", "import os, time\ntime.sleep(int(os.environ['DELAY']))")
    job = """
        import os, socket, time, heavy
        peer = socket.socket(fileno=0)
        for _ in range(10):
            time.sleep(0.1 * int(os.environ["RANK"]))
            peer.send(b"x")
            peer.recv(1)
        """
    write("job.py", job)
    launcher = f"""
        import socket, subprocess
        script = "RANK=%d WORLD_SIZE=2 DELAY=%s exec {PYTHON} {start}"
        delays, ends = {delays.split()}, socket.socketpair()
        for rank in [subprocess.Popen(script % (n, delays[n]), shell=True, stdin=ends[n]) for n in (0, 1)]:
            assert rank.wait() == 0
        """
    trace = trace_command([PYTHON, write("launcher.py", launcher)], "--filter=origin==user").trace
    ranks = report("--by=process", trace)["ranks"]
    assert [rank["is_waited_for"] for rank in ranks] == [False, True]


@pytest.mark.parametrize(
    "variables, rule",
    [
        ("RANK=$n WORLD_SIZE=2", "skip"),
        ("OMPI_COMM_WORLD_RANK=$n OMPI_COMM_WORLD_SIZE=2", "skip"),
        ("PMI_RANK=$n PMI_SIZE=2", "skip"),
        ("", "skip-each"),
    ],
)
def test_each_process_counts_its_own_steps(variables, rule):
    steps = """
        for number in range(1, 6): exec(f"def in_{number}(): pass")
        def step(number): globals()[f"in_{number}"]()
        for number in range(1, 6): step(number)
        """
    script = f"for n in 0 1; do {variables} {PYTHON} {write('steps.py', steps)} & done; wait"
    flags = "--start-on", f"step:{rule}=2", "--stop-on", f"step:{rule}=4"
    result = trace_command(["sh", "-c", script], *flags)
    ran = Counter(s.function for s in result.slices if s.function.startswith("in_"))
    assert ran == {"in_3": 2, "in_4": 2}
    roles = sorted(row.get("role", "") for row in report("--by=process", result.trace)["rows"])
    assert roles == (["rank 0", "rank 1"] if variables else ["", ""])


def test_a_slow_step_names_its_callee():
    steps = """
        import time
        def forward(): time.sleep(0.02)
        def save(): time.sleep(1)
        def step(number):
            forward()
            if number == 2: time.sleep(0.2)
            if number == 7: save()
        for number in range(1, 11): step(number)
        """
    trace = trace_command([PYTHON, write("steps.py", steps)]).trace
    slowest = max(report("--steps=step", trace)["steps"], key=lambda step: step["total_ns"])
    assert (slowest["number"], slowest["outlier"], slowest["slow_in"]["name"]) == (7, True, "save")
    assert "! slow in save (steps)" in tool("report", "--steps=step", "-n1", trace).stdout
    assert "matched no call" in tool("report", "--steps=nothing", trace).stdout


def test_a_running_gunicorns_workers_are_labelled():
    with serving(PYTHON, "-m gunicorn --bind=fd://{fd} served:wsgi") as (server, port):
        fetch(port, "/counted")
        with attach("--pid", server.pid, "--filter=func==counted") as capture:
            fetch(port, "/counted")
            result = capture.stop()
    assert [row["role"] for row in report("--by=process", result.trace)["rows"]] == [
        "gunicorn worker"
    ]


def test_the_tree_of_imports():
    write("outer.py", "import time, inner, other\ntime.sleep(0.2)")
    write("inner.py", "import time\ntime.sleep(0.4)")
    write("other.py", "import inner")
    trace = trace_command([PYTHON, "-c", "import outer"]).trace
    outer = report("--imports", trace)["imports"][0]
    inner, other = outer["imports"]
    assert [node["module"] for node in (outer, inner, other)] == ["outer", "inner", "other"]
    assert inner["total_ns"] == inner["self_ns"] >= 400e6 and other["imports"] == []
    assert outer["self_ns"] == outer["total_ns"] - inner["total_ns"] - other["total_ns"] >= 200e6
    printed = tool("report", "--imports", "-n2", trace).stdout
    assert re.search(r"MODULE\n.* ms  outer\n.* ms    inner\nand \d+ more", printed), printed


def test_the_suggested_filter_keeps_the_users_code():
    command = [
        PYTHON,
        write("x.py", "import copy\ndef f(): copy.deepcopy([[1]] * 9)\nfor _ in range(2000): f()"),
    ]
    result = trace_command(command)
    assert result.summary["suggested_filter"] == "origin==user"
    assert "add: --filter 'origin==user'" in result.stderr
    calls = result.summary["calls"] - result.summary["suggested_filter_drops"]
    assert calls == len(trace_command(command, "--filter=origin==user").slices) >= 2001


def test_the_cell_magic():
    _, _, traced, failed, refused, after = in_notebook(
        "%load_ext bpftrace_py",
        "def double(number):\n    return 2 * number",
        "%%bpftrace --filter origin==user,file!=<*> -- --json\nprint('ran')\nx = [double(n) for n in range(7)]",
        "%%bpftrace\ndouble(1)\n1 / 0",
        "%%bpftrace --no-such-option\nx = None",
        "%%bpftrace -- --json\nx[-1]",
    )
    assert traced["status"] == "ok" and traced["output"].startswith("ran\n"), traced
    rows = json.loads(traced["output"].removeprefix("ran\n"))["rows"]
    assert {(row["name"], row["module"]): row["calls"] for row in rows if "file" in row} == {
        ("double", "In[2]"): 7,
        ("<module>", "In[3]"): 3,  # the one with the magic, and its two parts
    }
    assert failed["status"] == "error" and "double (In[2])" in failed["output"]
    assert failed["output"].count("division by zero") == 1
    assert refused["status"] == "error" and "--no-such-option" in refused["output"]
    assert after["status"] == "ok" and after["output"].endswith("}\n12")


def test_the_cell_magic_in_plain_ipython():
    program = """
        from IPython.core.interactiveshell import InteractiveShell
        for cell in "%load_ext bpftrace_py", "def f(): pass", "%%bpftrace -- --json\\nf(); f()":
            InteractiveShell.instance().run_cell(cell, store_history=True)
        """
    rows = json.loads(run([PYTHON, write("shell.py", program)], env=with_ipython()).stdout)["rows"]
    assert [row["calls"] for row in rows if row["name"] == "f" and "calls" in row] == [2]


@pytest.mark.parametrize("probes", ["bridge", "sample"])
def test_cells_are_named_as_in_the_notebook_with_their_source(probes):
    tracer = [
        TRACER,
        "-q",
        "--probes",
        probes,
        "--embed-source",
        "-forigin==user",
        "-ot.pftrace",
        "--",
    ]
    spin = "def spin():\n    end = time.thread_time() + 0.5\n    while time.thread_time() < end: pass  # mine"
    # A cell's number is read from the kernel, so that must outlive a recorder that is late.
    wait = f"while 'spin' not in subprocess.getoutput('{TRACER} report --limit 0 t.pftrace'): time.sleep(0.2)"
    in_notebook("import subprocess, time", spin, "spin()", wait, prefix=tracer)
    rows = report("t.pftrace")["rows"]
    assert ("spin", "In[2]", "In[2]") in [(r["name"], r.get("module"), r.get("file")) for r in rows]
    tool("convert", "t.pftrace", "-o", "t.html")
    assert "pass  # mine" in Path("t.html").read_text()
