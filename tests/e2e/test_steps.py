"""A call that suspends is one call in every view and format, and in traces that are cut or joined."""

import csv
import json
import os
import pstats
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import trace_command, tree, write
from perfetto import query, read_slices
from reading import PYTHON, calls_in, convert, pprof, record, report, tool
from rig import PROGRAMS, ROOT, sources, with_libraries

OWN = "--filter=module==slow_handler, func==handle or func==parse or func==render"
CALLS = {"handle": 40, "parse": 40, "render": 40}


def handlers(name="t.pftrace", *flags):
    return record(
        name,
        OWN,
        "--events=python,idle",
        *flags,
        "--",
        PYTHON,
        PROGRAMS / "slow_handler.py",
        "asyncio",
    )


def row_of(found, name="handle"):
    (row,) = (row for row in found if row["name"] == name)
    return row


def whole(*words):
    return report(*words, "--tree")


@pytest.mark.parametrize("library", ["asyncio", "gevent"])
@sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
def test_the_report(source, library):
    command = [source.python.path, PROGRAMS / "slow_handler.py", library]
    flags = "--probes", source.probes, OWN, "--events=python,idle"
    trace_command(command, *flags, env=with_libraries(source))
    found = whole("t.pftrace")
    handle = row_of(found["rows"])
    assert (calls_in(found["rows"]), found["calls"]) == (CALLS, 120)
    running = sum(s.dur for s in read_slices("t.pftrace") if s.function == "handle")
    assert handle["total_ns"] - handle["await_ns"] == running

    slowest = found["slowest"][0]
    assert (slowest["name"], slowest["total_ns"]) == ("handle", handle["max_ns"])
    assert slowest["total_ns"] > max(slowest["await_ns"], 290_000_000) and slowest["await_ns"]
    node = row_of(found["tree"])
    assert calls_in(node["children"]) == {"parse": 40, "render": 40}
    assert node["await_ns"] == row_of(node["children"], "await")["total_ns"] == handle["await_ns"]
    assert whole(convert("t.pftrace", "t.json")) == found


def test_the_tables_have_a_column_for_awaits():
    for view in [], ["--tree"], ["--slowest"]:
        titles, *lines = tool(
            "report", handlers(), "--idle", "--sort=total", *view
        ).stdout.splitlines()[2:]
        end = titles.index("AWAIT") + len("AWAIT")
        assert "handle (slow_handler)" in lines[0]
        assert re.search(r"\d m?s$", lines[0][:end])
    printed = tool("top", OWN, "--", PYTHON, PROGRAMS / "slow_handler.py", "asyncio").stdout
    last = printed.rpartition("AWAIT")[2]
    assert re.findall(r"(?m)^ +(\d+) .* handle \(slow_handler\)$", last) == ["40"]
    changed = row_of(report("--diff", handlers(), handlers())["rows"], "handle (slow_handler)")
    assert changed["b"]["calls"] == 40
    assert (
        changed["b"]["per_call"]["await_ns"] == row_of(report(handlers())["rows"])["await_ns"] // 40
    )


def test_the_profiles():
    handle = row_of(report(handlers())["rows"])
    total, awaited = handle["total_ns"], handle["await_ns"]
    stats = {
        key[2]: row for key, row in pstats.Stats(convert(handlers(), "x.pstats")).stats.items()
    }
    assert stats["handle"][:4] == (40, 40, handle["self_ns"] / 1e9, total / 1e9)
    convert(handlers(), "x.pprof")
    assert pprof("x.pprof", "calls")["handle"][0] == 40
    assert pprof("x.pprof", "wall")["handle"] == [handle["self_ns"] + awaited, total]
    assert pprof("x.pprof", "cpu")["handle"] == [handle["self_cpu_ns"], handle["cpu_ns"]]
    with open(convert(handlers(), "x.csv"), newline="") as file:
        row = row_of(csv.DictReader(file))
    assert (int(row["calls"]), int(row["await_ns"])) == (40, awaited)
    assert (
        f"handle (slow_handler);await {awaited}\n"
        in Path(convert(handlers(), "x.folded")).read_text()
    )
    frames = {
        frame[2].text: (int(frame.get("data-calls")), int(frame.get("data-ns")))
        for frame in ElementTree.parse(convert(handlers(), "x.svg")).iterfind(".//*[@data-ns]")
    }
    assert (frames["handle (slow_handler)"], frames["await"]) == ((40, total), (40, awaited))
    assert f"<td data-value={awaited}>" in Path(convert(handlers(), "x.html")).read_text()


def test_the_flow():
    printed = tool("convert", handlers(), "-o", "-", "--events=python").stdout
    lines = [line[11:] for line in printed.splitlines()[1:]]
    assert "\n".join(lines[:3] + lines[-3:]) + "\n" == tree("""
        handle (slow_handler) {
          parse (slow_handler)
        } suspends
        handle (slow_handler) resumes {
          render (slow_handler)
        }
    """)
    assert (printed.count("suspends"), printed.count("resumes")) == (40, 40)


@pytest.mark.parametrize("extension", ["pftrace", "json.gz"])
def test_a_time_range_cuts_the_calls_that_are_suspended_at_its_edges(extension):
    slices = read_slices(handlers())
    steps = [s for s in slices if s.function == "handle"]
    middle = (steps[39].ts + steps[39].dur + steps[40].ts) // 2 - slices[0].ts
    found = []
    for edge, inner, cut in ("--to", "parse", "end"), ("--from", "render", "start"):
        flags = f"{edge}={middle}ns", "--limit=0"
        found.append(whole(handlers(), *flags))
        assert calls_in(found[-1]["rows"]) == {"handle": 40, inner: 40}
        assert [c["cut"] for c in found[-1]["slowest"] if c["name"] == "handle"] == [cut] * 40
        assert whole(convert(handlers(), f"x.{extension}", flags[0]), "--limit=0") == found[-1]
    assert (
        sum(row_of(side["rows"])["total_ns"] for side in found)
        == row_of(report(handlers())["rows"])["total_ns"]
    )


@pytest.mark.parametrize("extension", ["pftrace", "json"])
def test_merging_and_splitting(extension):
    other = convert(handlers("other.pftrace", "--events=-idle"), f"b.{extension}")
    both = report(handlers("a.pftrace"), other)["rows"]
    assert calls_in(both) == dict.fromkeys(CALLS, 80)
    awaits = [row_of(report(name)["rows"])["await_ns"] for name in ("a.pftrace", other)]
    assert row_of(both)["await_ns"] == sum(awaits)

    # The first file has each call's first step, and the second its last.
    os.mkdir("parts")
    convert(handlers(), f"parts/t.{extension}", "--split=80", "--events=python")
    parts = [calls_in(report(path)["rows"]) for path in sorted(Path("parts").iterdir())]
    assert parts == [{"handle": 40, "parse": 40}, {"handle": 40, "render": 40}]
    tool("merge", "parts", "-o", "all.pftrace")
    assert calls_in(report("all.pftrace")["rows"]) == {**CALLS, "handle": 80}
    assert query("all.pftrace", "select count(*) as n from process where pid") == [[{"n": 1}]]


def test_json_that_misnumbers_its_steps_is_read_as_cut_calls():
    document = json.loads(Path(convert(handlers(), "t.json")).read_text())
    for event in document["traceEvents"]:
        event.update({key: 7 for key in ("suspends", "resumes") if key in event})
    Path("t.json").write_text(json.dumps(document))
    cuts = [c.get("cut") for c in report("t.json", "--slowest-of=handle", "-n0")["slowest"]]
    assert [cuts.count(cut) for cut in ("end", None, "start")] == [39, 1, 39]


def test_stored_traces():
    old = report(ROOT / "tests/samples/format-1-steps.pftrace")["rows"]
    assert (calls_in(old), row_of(old)["await_ns"]) == ({**CALLS, "handle": 80}, 0)
    new = whole(ROOT / "tests/samples/format-2.pftrace")
    handle = row_of(new["rows"])
    assert (calls_in(new["rows"]), handle["max_ns"] // 10**8, handle["cpu_ns"]) == (CALLS, 3, None)
    assert [node["name"] for node in new["tree"]] == ["<module>"]


@pytest.mark.parametrize("count", [2, 300, 5000])
def test_calls_that_resume_in_any_order(count):
    """Their numbers lie beside each of many bundles, and grow wider as calls begin."""
    script = f"""
        import random, types
        @types.coroutine
        def pause(): yield
        async def short():
            for _ in range(100_000 // {count}): await pause()
        async def long():
            for _ in range(200_000 // {count}): await pause()
        random.seed(1)
        calls = [kind() for kind in (short, long) for _ in range({count} // 2)]
        while calls:
            at = random.randrange(len(calls))
            try: calls[at].send(None)
            except StopIteration: calls[at] = calls[-1]; calls.pop()
        """
    trace_command([PYTHON, write("x.py", script)], "-f", "func==short or func==long")
    # A step that was tied to the wrong call would soon be one of the other function's.
    summed = report("t.pftrace")
    assert calls_in(summed["rows"]) == {"short": count // 2, "long": count // 2}
    assert not any("cut" in call for call in summed["slowest"])
    convert("t.pftrace", "again.pftrace")
    assert report("again.pftrace")["rows"] == summed["rows"]
