"""report's figures are those that Perfetto's reader gives for the same trace."""

import json
import math
import os
import resource
from pathlib import Path

import pytest
from harness import run, trace_command, tree, write
from perfetto import IS_CALL, calls_of, group, query, read_slices
from reading import PYTHON, SHOP_CALLS, calls_in, hostile, report, shop, tool
from rig import PROGRAMS, TRACER
from terminal import terminal

SUMS = f"""
    with waits as (
        select a.id, sum(iif(d.category = 'idle', d.dur, 0) + ifnull(extract_arg(d.arg_set_id, 'debug.short_waits_ns'), 0)) as ns
        from slice a join slice d on d.track_id = a.track_id and d.ts >= a.ts and d.ts < a.ts + a.dur group by a.id),
    calls as (
        select s.name, s.dur, s.dur - ns as cpu,
            s.dur - (select total(dur) from slice c where c.parent_id = s.id and {IS_CALL}) as self,
            not exists (select 1 from ancestor_slice(s.id) a where a.name = s.name) as outermost
        from slice s join waits using (id) where {IS_CALL})
    select name, count(*) as calls, sum(dur * outermost) as total_ns, cast(sum(self) as int) as self_ns,
        sum(cpu * outermost) as cpu_ns, max(dur) as max_ns from calls group by name"""


def test_the_table_is_exact():
    found = report(shop())
    assert calls_in(found["rows"]) == SHOP_CALLS
    assert (found["calls"], found["lost_events"], found["incomplete"]) == (97, 0, False)
    rows = {f"{row['name']} ({row['module']})": row for row in found["rows"]}
    durations = group(read_slices("shop.pftrace"), "name")
    for expected in query("shop.pftrace", SUMS)[0]:
        row = rows[name := expected.pop("name")]
        assert {key: row[key] for key in expected} == expected, name
        ordered = sorted(s.dur for s in durations[name])
        for percent in 50, 99:
            exact = ordered[math.ceil(len(ordered) * percent / 100) - 1]
            assert row[f"p{percent}_ns"] == pytest.approx(exact, rel=0.01)
    assert (rows["leaf (shop)"]["file"], rows["leaf (shop)"]["line"]) == (
        str(PROGRAMS / "shop.py"),
        9,
    )
    assert "sleep (clock_nanosleep)" in [wait["name"] for wait in found["waits"]]


def test_idle_time_is_ranked_only_on_request():
    trace = [shop(), "--include=naps()", "--include=spins()"]
    assert [row["name"] for row in report(*trace)["rows"]] == ["spins", "naps"]
    wall = [row["self_ns"] for row in report(*trace, "--idle")["rows"]]
    assert wall == sorted(wall, reverse=True)
    naps = report(*trace)["rows"][1]
    assert naps["self_cpu_ns"] < 0.1 * naps["self_ns"]
    lines = tool("report", shop(), "--sort=calls", "-n2").stdout.splitlines()
    assert lines[0].startswith("97 calls in ") and "sleep (clock_nanosleep)" in lines[0]
    assert lines[2].split() == [
        "CALLS*",
        "TOTAL",
        "SELF",
        "CPU",
        "SELF-CPU",
        "P50",
        "P99",
        "MAX",
        "FUNCTION",
    ]
    assert (lines[3].split()[0], lines[3].split()[-2:]) == ("53", ["leaf", "(shop)"])
    assert lines[5:] == ["and 7 more, which --limit 0 shows"]


def test_by_module_thread_and_process():
    slices = calls_of(read_slices(shop()))
    for by, field in ("thread", "tid"), ("process", "pid"):
        found = {
            row[field]: (row["calls"], row["total_ns"])
            for row in report(shop(), "--by", by)["rows"]
        }
        assert found == {
            key: (len(own), sum(s.dur for s in own if not s.depth))
            for key, own in group(slices, field).items()
        }
    (module,) = report(shop(), "--by=module")["rows"]
    assert (module["name"], module["calls"]) == ("shop", 97)
    assert module["total_ns"] == module["self_ns"] == sum(s.dur for s in slices if not s.depth)
    assert "helper (thread " in tool("report", shop(), "--by=thread").stdout


def test_the_slowest_calls_with_their_callers():
    slices = sorted(calls_of(read_slices(shop())), key=lambda s: -s.dur)
    assert [call["total_ns"] for call in report(shop())["slowest"]] == [s.dur for s in slices[:10]]
    slowest = report(shop(), "--slowest-of=spins", "-n3")["slowest"]
    assert [call["total_ns"] for call in slowest] == [
        s.dur for s in slices if s.function == "spins"
    ][:3]
    assert [caller["name"] for caller in slowest[0]["callers"]] == ["handle", "main", "<module>"]
    lines = tool("report", shop(), "--slowest-of=naps").stdout.splitlines()[3:]
    assert [line.split()[-2] for line in lines] == ["naps", "main", "<module>"]
    assert "matched no call" in tool("report", shop(), "--slowest-of=nap").stderr


def test_the_tree():
    def draw(nodes, depth=0):
        nodes = sorted((node for node in nodes if "file" in node), key=lambda node: node["name"])
        return "".join(
            f"{'  ' * depth}{node['name']} {node['calls']}\n" + draw(node["children"], depth + 1)
            for node in nodes
        )

    assert draw(report(shop(), "--tree", "--filter=depth<=4, func!=leaf")["tree"]) == tree("""
        <module> 2
          Cart 1
          main 2
            descend 1
              descend 1
            handle 10
              Cart.total 10
              spins 10
            naps 1
        descend 1
          descend 1
            descend 1
              descend 1
    """)
    lines = tool("report", shop(), "--tree", "-n4").stdout.splitlines()
    assert [line[43:] for line in lines[3:7]] == [
        "<module> (shop)",
        "  main (shop)",
        "    handle (shop)",
        "      spins (shop)",
    ]


def test_diff():
    before, after = shop("a.pftrace", requests=5), shop("b.pftrace")
    rows = report("--diff", before, after)["rows"]
    assert {row["name"].split()[0]: row["b"]["calls"] for row in rows} == SHOP_CALLS
    first = tool("report", "--diff", after, before, "--sort=calls").stdout.splitlines()[4]
    assert " ".join(first.split()) == "-35 -66% 53 18 54.6% 38.3% 53 18 leaf (shop)"


def test_omissions_are_stated():
    program = """
        import os, signal, sys, time
        def down(n): n and down(n - 1)
        def leaf(): pass
        down(599)
        sys.audit("bpftrace_py.stop"); sys.audit("bpftrace_py.start")
        children = open(f"/proc/{os.getppid()}/task/{os.getppid()}/children").read().split()
        (recorder,) = (pid for pid in map(int, children) if os.getsid(pid) == pid)
        os.kill(recorder, signal.SIGSTOP)
        for _ in range(2_500_000): leaf()
        os.kill(recorder, signal.SIGCONT)
        time.sleep(1); leaf()
    """
    summary = trace_command(
        [PYTHON, write("x.py", program)], "-f", "func==down or func==leaf"
    ).summary
    found = report("t.pftrace")
    too_deep = 600 - calls_in(found["rows"])["down"]
    assert summary["lost_events"] and summary["too_deep"] == too_deep > 0
    for key in "calls", "lost_events", "lost_returns", "too_deep":
        assert found[key] == summary[key]
    assert [gap["name"] for gap in found["not_recorded"]] == ["stopped"]
    for said in (
        tool("report", "t.pftrace").stdout,
        tool("convert", "t.pftrace", "-o", "t.csv").stderr,
    ):
        assert f"{summary['lost_events']:,} calls and " in said
        assert f"{too_deep} calls were nested too deep" in said

    # It is larger than a few bundles, too.
    whole = Path("t.pftrace").read_bytes()
    Path("cut.pftrace").write_bytes(whole[: len(whole) // 20])
    cut = tool("report", "--json", "cut.pftrace")
    assert (
        cut.message()
        == "warning: cut.pftrace is cut short, so only what comes before that was read\n"
    )
    ((kept,),) = query(
        "cut.pftrace", f"select count(*) as n from slice where {IS_CALL}", unended=True
    )
    assert (json.loads(cut.stdout)["calls"], json.loads(cut.stdout)["incomplete"]) == (
        kept["n"],
        True,
    )
    Path("bad.pftrace").write_bytes(
        whole[: len(whole) // 20] + bytes(100) + whole[len(whole) // 20 + 100 :]
    )
    assert (
        "bad.pftrace is damaged"
        in tool("convert", "-q", "bad.pftrace", "-o", "mended.pftrace").message()
    )
    assert query("mended.pftrace", f"select count(*) as n from slice where {IS_CALL}") == [[kept]]


def test_files_that_cannot_be_read_are_named():
    whole = Path(shop()).read_bytes()
    cases = {
        b"": "x is empty",
        b"hello\n": "x is neither a trace from bpftrace-py nor Chrome JSON",
        b'{"calls": 3}': "x is neither",
        b"[1, 2]": "x is neither",
        b"\x0a\x02\x50\x01" * 9: "x is neither",
        b'{"traceEvents": []}': "x is empty",
        b'[{"args": ' + b"[" * 100_000: "more JSON than we read",
        whole[:60]: "x is cut or damaged in its header",
        whole.replace(b"format\x20\x02", b"format\x20\x03"): "x is from a newer bpftrace-py",
    }
    for content, message in cases.items():
        Path("x").write_bytes(content)
        for words in ["report", "x"], ["convert", "x", "-o", "y.json"], ["view", "x"]:
            assert message in tool(*words, status=1).message()
    assert "No such file" in tool("report", "y.json", status=1).message()
    assert "/dev/zero is neither" in tool("report", "/dev/zero", status=1).message()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("report", "no trace to read"),
        ("report t --by file", "--by takes function, module, thread, process, line or route"),
        ("report t --sort x", "--sort takes calls, total"),
        ("report t --diff", "--diff compares two traces"),
        ("report t --from 2s --to 1s", "--to isn't after --from"),
        ("report t --pid me", "--pid takes process ids"),
        ("report t -o x.csv", "only with --clickhouse"),
        ("report t --filter depth>1", "depth"),
        ("report t --nonsense", "unknown option in '--nonsense'"),
        ("convert t", "nowhere to write"),
        ("convert t u -o x.json", "Use merge"),
        ("convert t -o x.png", "'x.png' names no format"),
        ("merge t -o - --split 5", "--split writes several files"),
        ("view t --ui javascript:1", "--ui takes an address"),
        ("top --pid 1 -o x.pftrace", "top can't be given with --output"),
        ("--pid 1 --by module", "--by does nothing without top"),
    ],
)
def test_usage_errors(words, message):
    assert message in tool(*words.split(), status=2).message()


def test_it_needs_no_privileges_and_reads_a_pipe():
    os.chmod(shop(), 0o644)
    run(["cp", TRACER, "tracer"])
    result = run(["sh", "-c", "cat shop.pftrace | ./tracer report --json -"], user="nobody")
    assert calls_in(json.loads(result.stdout)["rows"]) == SHOP_CALLS


def test_names_cannot_drive_the_terminal():
    for words in (
        ["report"],
        ["report", "--tree", "--slowest"],
        ["convert", "-o", "-"],
        ["report", "--diff", hostile()],
    ):
        printed = tool(*words, hostile()).stdout
        assert '?[2J?;"a",?]]>' in printed
        assert "\x1b" not in printed


def test_memory_does_not_grow_with_length_and_long_work_shows_a_bar():
    trace_command([PYTHON, PROGRAMS / "fib.py", 27], "-f", "func==fib")
    limit = (16 << 20,) * 2  # less than 40 bytes for each call, and a thread's stack takes half
    result = tool(
        "report",
        "--json",
        "t.pftrace",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit),
    )
    assert json.loads(result.stdout)["calls"] == 635_621

    os.mkfifo("slow.txt")
    with terminal() as shell:
        shell.type(
            f"(sleep 1; head -c 9M; sleep 2; cat) <slow.txt >/dev/null & {TRACER} convert t.pftrace -o slow.txt; echo $((6*7))!"
        )
        shell.expect("bpftrace-py: [##")
        assert "[##" not in shell.expect("42!")
        for setting, bold in ("", True), ("NO_COLOR=1", False):
            shell.type(f"clear; {setting} {TRACER} report t.pftrace; echo $((6*7)){bold}")
            shell.expect(f"42{bold}")
            assert ("\x1b[1m" in shell.tmux("capture-pane", "-pe")) == bold
