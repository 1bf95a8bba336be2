"""Samples in report, top, merge and each format."""

import csv
import marshal
from pathlib import Path

import pytest
from harness import write
from perfetto import query
from reading import PYTHON, convert, pprof, record, report, shop, tool
from rig import ROOT
from sampling import stacks

PROGRAM = """
import sys, time, zlib
def spins(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(1000))
def squeezes():
    end = time.thread_time() + 0.1
    while time.thread_time() < end: zlib.compress(bytes(1 << 16))
def naps():
    time.sleep(0.3)
spins(float(sys.argv[1])); squeezes(); naps()
"""
FLAGS = ["--probes=sample", "--rate=500", "--events=+native", "-f", "file==<string>"]


def sampled(name="s.pftrace", seconds=0.1):
    return record(name, *FLAGS, "--", PYTHON, "-c", PROGRAM, seconds)


def rows(*words):
    return {row["name"]: row for row in report(*words)["rows"]}


@pytest.mark.parametrize("name", ["t.pftrace", "t.json", "t.json.gz"])
@pytest.mark.parametrize("view", ["--tree", "--by=line", "--by=module", "--by=thread"])
def test_a_conversion_keeps_every_sample(name, view):
    trace = sampled()
    assert report(view, convert(trace, name)) == report(view, trace)


def test_the_table_says_that_it_estimates():
    lines = tool("report", sampled()).stdout.splitlines()
    assert "samples in" in lines[0] and "times are estimates" in lines[0]
    assert lines[2].split() == ["SAMPLES", "TOTAL", "SELF", "CPU", "SELF-CPU*", "GIL", "FUNCTION"]


def test_lines_need_samples():
    assert "Record with --events +samples" in tool("report", "--by=line", shop()).stdout


def test_profile_formats():
    trace = sampled()
    expected = rows(trace)
    folded = dict(
        line.rsplit(" ", 1) for line in Path(convert(trace, "t.folded")).read_text().splitlines()
    )
    assert sum(map(int, folded.values())) == report(trace)["samples"] * 2_000_000
    assert int(folded["<module> (<string>);naps (<string>);sleep (clock_nanosleep)"]) > 0.29e9
    convert(trace, "t.pprof")
    for index, field in ("cpu", "cpu_ns"), ("wall", "total_ns"):
        found = pprof("t.pprof", index)
        for name in "spins", "squeezes", "deflate":
            assert found[name][1] == expected[name][field]
    table = {
        row["name"]: row
        for row in csv.DictReader(Path(convert(trace, "t.csv")).read_text().splitlines())
    }
    assert (table["naps"]["calls"], table["naps"]["samples"]) == (
        "",
        str(expected["naps"]["samples"]),
    )
    assert (
        f"{expected['naps']['samples']} samples</title>"
        in Path(convert(trace, "t.svg")).read_text()
    )


def test_pstats_has_no_estimates():
    assert "samples are left out" in tool("convert", "-q", sampled(), "-o", "t.pstats").stderr
    assert marshal.loads(Path("t.pstats").read_bytes()) == {}


def test_diff():
    before, after = sampled("a.pftrace"), sampled("b.pftrace", 0.5)
    first = report("--diff", before, after)["rows"][0]
    assert first["name"] == "spins (<string>)"
    assert (first["a"]["samples"], first["b"]["samples"]) == (
        rows(before)["spins"]["samples"],
        rows(after)["spins"]["samples"],
    )
    assert "calls" not in first["a"] and "per_call" not in first["a"]
    assert "SAMPLES A" in tool("report", "--diff", before, after).stdout


def test_merge():
    inputs = [sampled("a.pftrace"), sampled("b.pftrace", 0.5), shop()]
    tool("merge", *inputs, "-o", "m.pftrace")
    merged = report("m.pftrace")
    for field in "samples", "calls":
        assert merged[field] == sum(report(trace)[field] for trace in inputs)
    assert stacks("m.pftrace") == stacks(inputs[0]) + stacks(inputs[1])


def test_parts_and_time_ranges_add_up():
    trace = sampled()
    whole = report(trace)["samples"]
    Path("parts").mkdir()
    convert(trace, "parts/p.pftrace", "--split=40")
    parts = list(Path("parts").iterdir())
    assert len(parts) > 2
    assert sum(report(part)["samples"] for part in parts) == report("parts")["samples"] == whole
    # One edge is in a run on the CPU, and one in a wait. An interpreter may take any time to start.
    [[first], middles] = query(
        trace,
        "select min(ts) as ts from (select ts from slice union select ts from counter)",
        """select ts + max(dur) / 2 as ts from slice
        where name in ('spins (<string>)', 'naps (<string>)') group by name""",
    )
    assert len(middles) == 2
    for edge in (f"{middle['ts'] - first['ts']}ns" for middle in middles):
        halves = [report(flag, edge, trace)["samples"] for flag in ("--from", "--to")]
        assert sum(halves) == whole and all(halves)


@pytest.mark.parametrize(
    ("by", "expected"), [("function", "naps (p)"), ("line", "p.py:9  naps (p)")]
)
def test_top(by, expected):
    path = write("p.py", PROGRAM)
    table = tool("top", "--probes=sample", "--idle", "--by", by, "--", PYTHON, path, 0.01).stdout
    assert "SAMPLES" in table and expected in table


def test_a_stored_trace():
    summed = report(ROOT / "tests/samples/format-2-samples.pftrace")
    found = {row["name"]: row["samples"] for row in summed["rows"]}
    assert (summed["samples"], found["naps"], found["squeezes"], found["deflate"]) == (
        40,
        20,
        19,
        14,
    )
