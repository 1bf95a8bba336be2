"""Several runs, hosts and tools on one clock."""

import gzip
import json
import os
import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from harness import command_line, run, trace_command, write
from perfetto import calls_of, group, outlines, query, read_slices
from reading import PYTHON, SHOP_CALLS, calls_in, counts, report, shop, tool
from rig import PROGRAMS, RIG

PROCESSES = "select pid, name from process where pid order by pid"
ON_TRACKS = """
    select s.name, s.category, s.ts, s.dur, s.depth, t.tid, t.utid from slice s
    left join thread_track k on k.id = s.track_id left join thread t using (utid) order by s.ts, s.depth"""
FLOWS = "select a.name || '>' || b.name as flow from flow join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1"


def merge(*words):
    assert tool("merge", "-q", *words, "-o", "all.pftrace").stderr == ""
    return "all.pftrace"


def on_host(host):
    """A capture in pid and UTS namespaces of its own. Returns when, by the calendar."""
    script = write(
        "x.py",
        "import sys, time\ndef step(): time.sleep(0.05)\nstep()\nprint(time.time_ns()); sys.audit('bpftrace_py.mark sync'); step()",
    )
    words = command_line(
        [PYTHON, script], "-f", "func==step", "--events=python", "-o", f"runs/{host}/t.pftrace"
    )
    os.makedirs(f"runs/{host}")
    apart = [
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "--uts",
        "sh",
        "-c",
        f'hostname {host}; exec "$@"',
        "sh",
    ]
    return int(run(apart + words).stdout)


def rebooted(path, later):
    """Rewrites a trace's calendar, as if its host had been booted so many nanoseconds later."""

    def varint(number):
        return bytes(number >> 7 * i & 0x7F | (i < 8) << 7 for i in range(9))

    data = Path(path).read_bytes()
    at = data.index(b"\x0a\x0c\x08\x01\x10") + 5
    now = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[at : at + 9]))
    Path(path).write_bytes(data[:at] + varint(now + later) + data[at + 9 :])


def marks(path):
    return [s.ts for s in read_slices(path) if s.name == "sync"]


def test_hosts_with_equal_pids_stay_apart_on_one_clock():
    first, second = on_host("alpha"), on_host("beta")
    rebooted("runs/beta/t.pftrace", 3600 * 10**9)
    write("runs/notes.txt", "not a trace")
    alpha, beta = query(merge("runs"), PROCESSES)[0]
    assert (alpha["name"], beta["name"]) == ("alpha: python x.py", "beta: python x.py")
    assert beta["pid"] == alpha["pid"] + 10_000_000
    assert [row["pid"] for row in report("--by=process", "runs")["rows"]] == [alpha["pid"]] * 2
    assert outlines(calls_of(read_slices("all.pftrace"))) == {"step\nstep\n": 2}
    early, late = marks("all.pftrace")
    assert late - early == pytest.approx(second - first + 3600e9, abs=20e6)

    assert len(set(marks(merge("runs", "--align=sync")))) == 1
    starts = {
        own[0].ts for own in group(read_slices(merge("runs", "--align=start")), "pid").values()
    }
    assert len(starts) == 1
    assert (
        "has no mark or slice named 'x'"
        in tool("merge", "runs", "--align=x", "-o", "y.json", status=1).message()
    )

    os.rename("all.pftrace", "both.pftrace")
    pids = [row["pid"] for row in query(merge("both.pftrace", "runs"), PROCESSES)[0]]
    assert len(set(pids)) == 4


def test_a_copy_is_another_run_and_parts_are_one():
    assert calls_in(report(merge(shop("a.pftrace"), shop("b.pftrace")))["rows"]) == {
        name: 2 * calls for name, calls in SHOP_CALLS.items()
    }
    assert len(query("all.pftrace", PROCESSES)[0]) == 4
    os.mkdir("parts")
    tool("convert", shop(), "--split=30", "-o", "parts/t.pftrace")
    assert query(merge("parts"), PROCESSES) == query(shop(), PROCESSES)
    merged = calls_of(read_slices("all.pftrace"))
    assert len(group(merged, "utid")) == 3
    assert counts(s for s in merged if s.cut not in ("end", "both")) == {
        **SHOP_CALLS,
        "<module>": 1,
        "main": 1,
    }


def test_files_that_overlap_give_each_call_once():
    script = write(
        "x.py",
        """
        import time
        def f(): time.sleep(0.005)
        def slow(): time.sleep(0.02)
        def main():
            for _ in range(4):
                f(); f(); slow()
        main()
    """,
    )
    os.mkdir("last")
    flags = "-f", "module==x", "--last=10s", "--trigger=func==slow", "--cooldown=1ms"
    run(command_line([PYTHON, script], *flags, "-o", "last/t.pftrace"))
    assert len(os.listdir("last")) > 1
    merged = calls_of(read_slices(merge("last")))
    assert len(group(merged, "utid")) == 1
    whole = counts(s for s in merged if not s.cut)
    assert (whole["f"], whole["slow"]) == (8, 4)
    assert counts(s for s in merged if s.cut not in ("start", "both"))["main"] == 1


def test_files_that_were_filtered_differently_are_both_kept():
    for name in "leaf", "spins":
        tool("convert", shop(), "-f", f"func=={name}", "-o", f"{name}.pftrace")
    assert calls_in(report("leaf.pftrace", "spins.pftrace")["rows"]) == {"leaf": 53, "spins": 10}


def test_unreadable_inputs_are_skipped():
    write("junk.json", "{")
    result = tool("merge", "-q", "junk.json", shop(), "missing", "-o", "all.pftrace")
    assert result.stderr.count("warning: skipped an input") == 2
    assert counts(calls_of(read_slices("all.pftrace"))) == SHOP_CALLS
    assert (
        "there is no trace to read"
        in tool("merge", "junk.json", "-o", "none.pftrace", status=1).stderr
    )
    assert (
        "junk.json is an input"
        in tool("merge", "junk.json", shop(), "-o", "junk.json", status=1).stderr
    )
    assert not Path("none.pftrace").exists()


def event(phase, name, ts, **more):
    return {"ph": phase, "name": name, "cat": "op", "ts": ts, "pid": 5, "tid": 6, **more}


ARGUMENTS = {
    "text": "é\n",
    "minus": -3,
    "real": 0.25,
    "yes": True,
    "dims": [[2, 3]],
    "in": {"a": "b"},
}
EVENTS = [
    event("M", "process_name", 0, args={"name": "trainer"}),
    event("B", "outer", 10, args=ARGUMENTS),
    event("X", "same start", 10, dur=5),
    event("X", "inner", 20.001, dur=9.999),
    event("s", "link", 20.001, id=1),
    event("E", "outer", 30, args={"late": 1}),
    event("X", "overlaps", 25, dur=20),
    event("X", "kernel", 12, dur=40, tid="stream 7"),
    event("f", "link", 21, id=1, bp="e", tid="stream 7"),
    event("X", "sends", 60, dur=5, bind_id="0xa", flow_out=True),
    event("X", "receives", 70, dur=5, bind_id="0xa", flow_in=True, tid="stream 7"),
    event("s", "next", 61, id="0x2"),
    event("f", "next", 80, id="0x2"),
    event("X", "follows", 80, dur=5),
    event("i", "moment", 90),
    event("b", "request", 11, id=9),
    event("e", "request", 88, id=9),
    event("C", "memory", 50, args={"used": 4}),
    event("B", "unended", 85),
]
FORMS = {
    "array": json.dumps,
    "object": lambda events: json.dumps(
        {"other": {"a": [1], "b": {"c": {}}}, "traceEvents": events, "n": 1}, indent=1
    ),
    "no bracket": lambda events: json.dumps(events)[:-1],
    "a last comma": lambda events: "\ufeff" + json.dumps(events)[:-1] + ",\n",
    "unsorted": lambda events: json.dumps(random.Random(1).sample(events, len(events))),
    "reals": lambda events: json.dumps([{**e, "pid": 5.0} for e in events]),
    "gzipped": json.dumps,
}


@pytest.mark.parametrize("form", FORMS)
def test_chrome_json(form):
    data = FORMS[form](EVENTS).encode()
    Path("x.json").write_bytes(gzip.compress(data) if form == "gzipped" else data)
    slices, flows, arguments, counters, processes = query(
        merge("x.json"),
        ON_TRACKS,
        FLOWS,
        "select key, display_value from slice join args using (arg_set_id) where name = 'outer'",
        "select name, ts, value from counter join counter_track t on t.id = track_id",
        PROCESSES,
    )
    assert [(s["name"], round(s["ts"], -1), round(s["dur"], -1), s["depth"]) for s in slices] == [
        ("outer", 10_000, 20_000, 0),
        ("same start", 10_000, 5000, 1),
        ("request", 11_000, 77_000, 0),
        ("kernel", 12_000, 40_000, 0),
        ("inner", 20_000, 10_000, 1),
        ("overlaps", 25_000, 20_000, 0),
        ("sends", 60_000, 5000, 0),
        ("receives", 70_000, 5000, 0),
        ("follows", 80_000, 5000, 0),
        ("unended", 85_000, 5000, 0),
        ("moment", 90_000, 0, 1),
    ]
    assert {s["category"] for s in slices} == {"op"}
    assert [row["flow"] for row in flows] == ["inner>kernel", "sends>follows", "sends>receives"]
    assert {row["key"].removeprefix("debug."): row["display_value"] for row in arguments} == {
        "text": "é\n",
        "minus": "-3",
        "real": "0.25",
        "yes": "true",
        "dims[0][0]": "2",
        "dims[0][1]": "3",
        "in.a": "b",
        "late": "1",
    }
    assert counters == [{"name": "memory used", "ts": 50_000, "value": 4}]
    assert processes == [{"pid": 5, "name": "trainer"}]
    tool("convert", "all.pftrace", "-o", "back.json")
    (outer,) = (
        e for e in json.loads(Path("back.json").read_text())["traceEvents"] if e["name"] == "outer"
    )
    assert outer["args"] == {**ARGUMENTS, "late": 1}
    assert query("back.json", FLOWS) == [flows]


def test_a_second_json_document_is_not_passed_over_in_silence():
    write("x.json", json.dumps([event("X", "a", 1, dur=1)]) * 2)
    assert "x.json is damaged" in tool("report", "x.json").stderr


def test_what_json_loses_is_said():
    deep = [event("X", "deep", i, dur=1500 - 2 * i) for i in range(600)]
    odd = [
        event("E", "", 2000),
        event("O", "object", 1),
        {"ph": "X"},
        event("i", "big", 1, args={"a": "x" * 5000}),
    ]
    write("x.json", json.dumps([*deep, *odd, event("X", "cut", 5)])[:-9])
    said = tool("convert", "x.json", "-o", "x.pftrace").stderr
    assert (
        "x.json is cut short" in said
        and "left out 2 events" in said
        and "left out 1 event of x.json with a bad time" in said
        and "left out 1 argument" in said
    )
    assert Counter(row["name"] for row in query("x.pftrace", ON_TRACKS)[0]) == {
        "deep": 600,
        "big": 1,
    }


def profile_and_merge(tool_name):
    command = [RIG / "torch/bin/python", PROGRAMS / "profiled.py", tool_name, "other.json"]
    trace_command(command, "--start-stopped", "-f", "module==profiled", "--events=python")
    assert "baseTimeNanoseconds" in Path("other.json").read_text()
    return group_by_name(merge("other.json", "t.pftrace"))


def group_by_name(path):
    slices = defaultdict(list)
    for row in query(path, ON_TRACKS)[0]:
        slices[row["name"]].append(row)
    return slices


def contains(call, inner, slack=0):
    inside = (
        call["ts"] - slack <= inner["ts"]
        and inner["ts"] + inner["dur"] <= call["ts"] + call["dur"] + slack
    )
    return inside and call["utid"] == inner["utid"]


@pytest.mark.matrix
def test_torch_operators_lie_inside_the_calls_that_made_them():
    slices = profile_and_merge("torch")
    for operator, function in (
        ("aten::relu", "rectifies"),
        ("aten::ones_like", "learns"),
        ("MmBackward0", "learns"),
    ):
        assert len(slices[operator]) == 20
        assert all(map(contains, slices[f"{function} (profiled)"], slices[operator])), operator
    makers = slices["multiplies (profiled)"] + slices["learns (profiled)"]
    assert [sum(contains(call, mm) for call in makers) for mm in slices["aten::mm"]] == [1] * 60

    events = json.loads(Path("other.json").read_text())["traceEvents"]
    assert sum(map(len, slices.values())) == 62 + sum(e["ph"] in "Xi" for e in events)
    flows, shapes = query(
        "all.pftrace",
        FLOWS,
        "select count(*) as n from slice where extract_arg(arg_set_id, 'debug.Input Dims[0][0]') = 200 and name = 'aten::relu'",
    )
    assert Counter(row["flow"] for row in flows) == {
        "aten::mm>MmBackward0": 20,
        "aten::relu>ReluBackward0": 20,
        "aten::sum>SumBackward0": 20,
    }
    assert shapes == [{"n": 20}]
    rows = {row["name"]: row for row in report("all.pftrace", "--within=rectifies")["rows"]}
    assert (rows["aten::relu"]["calls"], rows["aten::relu"]["cpu_ns"]) == (20, None)
    assert "aten::mm" not in rows


def test_viztracer_with_and_without_its_base():
    with_base = profile_and_merge("viztracer")
    document = json.loads(Path("other.json").read_text())
    Path("older.json.gz").write_bytes(
        gzip.compress(json.dumps({"traceEvents": document["traceEvents"]}).encode())
    )
    for slices in with_base, group_by_name(merge("older.json.gz", "t.pftrace")):
        assert len(slices["time.sleep"]) == 3
        # VizTracer calibrates the cycle counter only roughly.
        assert all(
            contains(*pair, slack=2e6)
            for pair in zip(slices["dozes (profiled)"], slices["time.sleep"], strict=True)
        )
