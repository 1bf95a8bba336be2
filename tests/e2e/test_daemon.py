"""Rules, ctl, the spool and the metrics."""

import json
import os
import re
import shutil
import signal
import socket
import time
from datetime import datetime
from pathlib import Path

import pytest
from attaching import (
    answer,
    ask,
    bridge_mappings,
    descendants,
    inner_pid,
    joining,
    kill,
    own_cgroup,
    runs_lines,
    semaphores,
    target,
)
from harness import TIMEOUT, children, run, wait_until, write
from hosts import Host, index_of
from perfetto import calls_of, query, read_slices
from reading import calls_in, counts, report, tool
from rig import PROGRAMS, PYTHONS, ROOT, TRACER

NATIVE, BRIDGED = PYTHONS["debian-3.9"].path, PYTHONS["conda-3.13"].path
ONLY_WORK = "filter = module==answers, func==work or func==leaf\nevents = python\n"
WORK = f"{ONLY_WORK}rotate = 365d\n"  # so that no turn of the minute makes a file
WEB = "[rule web]\nall = yes\nprobes = auto\n"
EVERYTHING = WEB + WORK


@pytest.fixture
def host(stack):
    return Host(stack)


def leaves(*traces):
    return sum(counts(calls_of(read_slices(trace)))["leaf"] for trace in traces)


def dump(host, *rule):
    return host.ctl("dump", *rule).stdout.split()


def triggered(host, running):
    """The files whose slowest call was still running, or wasn't."""
    return [t for t in host.traces() if index_of(t).get("trigger", {}).get("running") == running]


def work(count, *programs):
    for program in programs:
        assert ask(program, f"call {count}") == "done"


def test_with_no_rule_it_traces_nothing(host):
    host.configure()
    native, bridged = host.python(NATIVE), host.python(BRIDGED)
    host.start()
    assert "There are no rules" in host.ctl("status").stdout
    assert (
        children(host.pid),
        semaphores(native.python_pid),
        bridge_mappings(bridged.python_pid),
    ) == ([], (0, 0), 0)
    assert "nothing is being recorded" in host.ctl("dump", status=1).message()
    sockets = {
        os.readlink(fd)[8:-1]
        for fd in Path(f"/proc/{host.pid}/fd").iterdir()
        if "socket" in os.readlink(fd)
    }
    assert sockets and sockets <= set(Path("/proc/net/unix").read_text().split())
    assert (
        "another daemon"
        in run([*host.inside, TRACER, "daemon", "--config", "alpha/etc"], status=1).message()
    )
    host.stop()
    assert "no daemon answers" in host.ctl("status", status=1).message()


def test_rules_pick_processes_now_and_as_they_start(stack):
    top = stack.enter_context(own_cgroup())
    host = Host(stack)
    host.configure(
        f"[rule unit]\nunit = shop*\nlabel = team = blue\nprobes = auto\n{WORK}"
        f"[rule group]\ncgroup = /{top.name}/batch\nprobes = native\n{WORK}"
        f"[rule who]\nuser = nobody\ncommand = *3.9 *answers.py\n{WORK}",
        "label = region=eu",
    )
    for name in "shop.service", "batch", "batch/inner":
        (top / name).mkdir()
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    script = shutil.copy(PROGRAMS / "answers.py", ".")
    early, stranger = host.python(BRIDGED, *joining(top / "shop.service")), host.python(NATIVE)
    host.start()
    late = host.python(NATIVE, *joining(top / "shop.service"))
    batch, unbridged = (
        host.python(path, *joining(top / "batch/inner")) for path in (NATIVE, BRIDGED)
    )
    own, other = (
        host.python(path, *nobody, script=script) for path in (NATIVE, PYTHONS["debian-3.15"].path)
    )
    for rule, count in ("unit", 2), ("group", 1), ("who", 1):
        host.wait_for_processes(rule, count)
    for power, program in enumerate([early, late, batch, own, stranger, unbridged, other]):
        work(2**power, program)
    files = {index_of(path)["rule"]: path for path in dump(host)}

    assert {rule: leaves(path) for rule, path in files.items()} == {"unit": 3, "group": 4, "who": 8}
    assert (bridge_mappings(unbridged.python_pid), semaphores(stranger.python_pid)) == (0, (0, 0))
    wait_until(
        lambda: re.search(
            rf"rule group: pid {inner_pid(unbridged.python_pid)} .* not traced", host.log()
        )
    )
    trace, entry = Path(files["unit"]), index_of(files["unit"])
    assert re.fullmatch(r"alpha_unit_\d{8}T\d{6}\.\d{3}Z\.pftrace", trace.name)
    assert abs(datetime.fromisoformat(entry.pop("start")).timestamp() - time.time()) < TIMEOUT
    assert entry.pop("end")
    labels = {"host": "alpha", "region": "eu", "rule": "unit", "team": "blue"}
    assert entry == {
        "format": 1,
        "file": trace.name,
        "host": "alpha",
        "rule": "unit",
        "complete": True,
        "calls": 5,
        "samples": 0,
        "bytes": trace.stat().st_size,
        "labels": labels,
    }
    assert {path.stat().st_mode & 0o777 for path in host.spool.glob("alpha*")} == {0o600}
    tool("merge", host.spool, "-o", "all.pftrace")
    for path in trace, "all.pftrace":
        found = query(
            path,
            "select distinct string_value as label from args where key glob 'chrome.process_label*'",
        )[0]
        assert {"unit=shop.service", *map("=".join, labels.items())} <= {
            row["label"] for row in found
        }


def test_rotation_loses_no_call_and_makes_no_empty_file(host):
    host.configure(WEB + ONLY_WORK + "rotate = 1s")
    program = host.python(BRIDGED)
    host.start()
    for files in 1, 2, 3:
        work(100, program)
        wait_until(lambda files=files: len(host.traces()) >= files)
    wait_until(lambda: leaves(*host.traces()) == 300)
    traces = host.traces()
    time.sleep(1.5)
    assert host.traces() == traces
    wait_until(lambda: host.metrics()['calls_total{rule="web"}'] == 303)
    metrics = host.metrics()
    assert (metrics['events_total{rule="web"}'], metrics['lost_events_total{rule="web"}']) == (
        606,
        0,
    )
    work(20_000, program)
    wait_until(lambda: host.rule("web")["overhead_ns"] > 0)
    host.stop()
    assert leaves(*host.traces()) == 20_300
    tool("merge", host.spool, "-o", "all.pftrace")
    assert len(query("all.pftrace", "select * from process where pid")[0]) == 1


def test_a_flight_recorder_keeps_slow_calls(host):
    host.configure(
        WEB + ONLY_WORK + "trigger = func==work && duration>=20ms\nlast = 1h\nmax-overhead = 100"
    )
    program = host.python(BRIDGED)
    host.start()
    work(1, program)
    assert leaves(*dump(host, "WEB")) == 1
    work(1_500_000, program)
    slow = wait_until(lambda: triggered(host, running=False))[-1]
    assert calls_in(report(slow)["rows"]) == {"work": 2, "leaf": 1_500_001}
    assert index_of(slow)["trigger"]["name"] == "work"
    assert "cut" not in index_of(slow)["trigger"]


def test_a_call_that_hangs_is_marked_as_running_and_then_as_cut(host):
    host.configure(WEB + "filter = func==serve\ntrigger = func==serve && duration>1ms")
    host.python(BRIDGED)
    host.start()
    (first,) = wait_until(lambda: triggered(host, running=True))
    host.ctl("stop", "web")
    (second,) = triggered(host, running=False)
    fields = "cut", "count", "running_count", "cut_count"
    assert [index_of(first)["trigger"][name] for name in fields] == ["start", 1, 1, 0]
    assert [index_of(second)["trigger"][name] for name in fields] == ["both", 1, 0, 1]
    counted = "triggers", "running_triggers", "cut_triggers"
    assert [host.rule("web")[name] for name in (*counted, "missed_share")] == [1, 1, 1, 0]
    assert "1 of 1 trigger had a cut duration" in host.ctl("status").stdout
    wait_until(lambda: all(host.metrics()[f'{name}_total{{rule="web"}}'] == 1 for name in counted))


def test_the_time_that_pauses_miss_is_given(host):
    host.configure(
        WEB
        + ONLY_WORK
        + "probes = native\ntrigger = func==work && duration>1h\nmax-overhead = 0.001"
    )
    program = host.python(NATIVE)
    host.start()
    assert host.rule("web")["missed_ns"] == 0
    work(50_000, program)
    wait_until(lambda: host.rule("web")["missed_ns"])
    host.ctl("stop", "web")
    rule = host.rule("web")
    assert rule["pauses"] == 1
    assert 0 < rule["missed_share"] == rule["missed_ns"] / rule["traced_ns"] < 1
    assert f"missed {rule['missed_share']:.1%} of the time" in host.ctl("status").stdout
    share = pytest.approx(rule["missed_share"], abs=1e-6)
    wait_until(lambda: host.metrics()['missed_ratio{rule="web"}'] == share)


def test_a_process_that_could_not_be_entered_is_tried_again(host):
    host.configure(WEB + ONLY_WORK)
    program = host.python(BRIDGED)
    os.kill(program.python_pid, signal.SIGSTOP)
    host.start()
    wait_until(lambda: "not traced" in host.log())
    # nsenter stops along with its child.
    for pid in program.python_pid, program.pid:
        os.kill(pid, signal.SIGCONT)
    host.wait_for_processes("web", 1)
    work(7, program)
    assert leaves(*dump(host, "web")) == 7


def test_a_schedule_keeps_to_the_wall_clock(host):
    host.configure(
        "[rule tick]\nall = yes\nprobes = auto\nfilter = func==serve\nevery = 3s\nduration = 1s"
    )
    host.python(BRIDGED)
    host.start()
    wait_until(lambda: len(host.traces()) >= 3)
    for trace in host.traces()[1:3]:  # the first may have had no time to attach
        assert datetime.fromisoformat(index_of(trace)["start"]).timestamp() % 3 < 0.5
        (serve,) = calls_of(read_slices(trace))
        assert (serve.cut, serve.dur) == ("both", pytest.approx(1e9, rel=0.5))


NAMED = {
    "audit": (66_000, "sys.audit(name)"),
    "span": (66_000, "with span(name): pass"),
    "function": (201_000, "FunctionType((lambda: 0).__code__.replace(co_qualname=name), {})()"),
}


@pytest.mark.parametrize("kind", NAMED)
def test_a_rule_that_has_seen_too_many_names_starts_afresh(host, stack, kind):
    count, statement = NAMED[kind]
    events = "audit" if kind == "audit" else "python"
    host.configure(f"{WEB}events = {events}\nmax-overhead = 100\nring-size = 256MB")
    write(
        "naming.py",
        f"import sys\nfrom types import *\nfrom bpftrace_py import span\ndef use(name):\n  {statement}",
    )
    words = [*host.inside, BRIDGED, "-B", write("lines.py", runs_lines("naming"))]
    program = stack.enter_context(
        target(words, env={**os.environ, "PYTHONPATH": str(ROOT / "src/python")})
    )
    answer(program)
    host.start()
    host.wait_for_processes("web", 1)
    first = children(host.pid)
    ask(program, f"for n in range({count}): use(f'n{{n}}')")
    wait_until(lambda: children(host.pid) not in ([], first))
    host.wait_for_processes("web", 1)
    assert host.log().count("rule web: starting afresh") == 1
    ask(program, "use('last')")
    last = "select count(*) as n from slice where name glob 'last*'"
    assert sum(query(trace, last)[0][0]["n"] for trace in host.ctl("stop").stdout.split()) == 1


def test_ctl_attaches_and_detaches(host):
    host.configure(
        f"[rule any]\nall = yes\nenabled = no\nprobes = auto\n{WORK}[rule theirs]\nuser = nobody\nenabled = no"
    )
    native, bridged = host.python(NATIVE), host.python(BRIDGED)
    host.start()
    assert host.rule("any")["state"] == "stopped"
    pid = inner_pid(bridged.python_pid)
    sampling = host.ctl("start", "--pid", pid).stdout.strip()
    wait_until(lambda: host.rule(sampling)["samples"])
    sampled = host.ctl("stop", sampling).stdout.split()  # two files, if a minute turned
    assert (
        "isn't one of the processes that the rule picks"
        in host.ctl("start", "theirs", "--pid", pid, status=1).message()
    )
    assert "picks by user already" in host.ctl("start", "theirs", "--user=root", status=1).message()
    assert "there is no rule 'x'" in host.ctl("stop", "x", status=1).message()
    assert "ctl: " in host.ctl("start", "--all", "-f", "depth>1", status=1).message()
    assert bridge_mappings(bridged.python_pid) == 0

    name = host.ctl("start", "any", "--pid", pid).stdout.strip()
    work(5, native, bridged)
    assert leaves(*json.loads(host.ctl("stop", name, "--json").stdout)["files"]) == 5
    assert host.ctl("start", "any").stdout == "any\n"
    work(7, native, bridged)
    assert leaves(*host.ctl("stop").stdout.split()) == 14
    assert semaphores(native.python_pid) == (0, 0)
    earlier = set(host.traces())
    assert len(earlier) == len(sampled) + 2
    timed = host.ctl("start", "--pid", inner_pid(native.python_pid), "-d", "300ms").stdout.strip()
    wait_until(lambda: set(host.traces()) > earlier and len(host.status()["rules"]) == 2)
    assert {index_of(trace)["rule"] for trace in set(host.traces()) - earlier} == {timed}


def test_ctl_can_only_narrow_what_a_rule_records(host):
    off = f"all = yes\nenabled = no\nprobes = auto\n{ONLY_WORK}"
    host.configure(
        f"[rule some]\n{off}include = work()\nduration = 1h\nlabel = team=blue\n"
        f"[rule shallow]\n{off}filter = depth<=1\n"
        f"[rule flight]\n{off}within = leaf\ntrigger = func==work && duration>1h\n"
    )
    program = host.python(BRIDGED)
    host.start()
    for words, reason in {
        "some -d 2h": "allows a --duration of 3600",
        "some --label team=red": "sets the label team",
        "--all --label rule=some": "sets the label rule",
        "--all --label unit=web.service": "sets the label unit",
        "shallow --exclude work()": "would show deeper ones",
        "shallow --include leaf()": "would show deeper ones",
        "shallow -f func==leaf": "would show deeper ones",
        "flight --within work": "picks by within already",
        "flight --trigger func==leaf": "another trigger",
        "flight --last 2s": "allows a --last of 1",
    }.items():
        assert reason in host.ctl("start", *words.split(), status=1).message(), words

    expected = {
        "some --include leaf()": {},
        "some --include leaf() --include answers -d 10m --label why=test": {"work": 1},
        "shallow --hide leaf() -f duration>0": {"work": 1},
        "flight --last 900ms --include leaf()": {"leaf": 3},
    }
    names = [host.ctl("start", *words.split()).stdout.strip() for words in expected]
    assert "not a rule" in host.ctl("start", names[0], "-d", "1m", status=1).message()
    work(3, program)
    for name, calls in reversed(list(zip(names, expected.values(), strict=True))):
        slices = [s for path in dump(host, name) for s in calls_of(read_slices(path))]
        assert counts(slices) == calls, name

    # Each lasts only as long as its rule.
    write(host.folder / "etc/conf.d/z.ini", "[rule some]\ninclude = nothing()")
    host.ctl("reload")
    left = {"some", "shallow", "flight", *names[2:]}
    wait_until(lambda: {rule["name"] for rule in host.status()["rules"]} == left)


@pytest.mark.parametrize("python", [NATIVE, BRIDGED], ids=["native", "bridge"])
def test_ctl_takes_only_the_descendants_that_the_rule_picks(host, python):
    host.configure(f"[rule web]\ncommand = *picked*\nenabled = no\nprobes = auto\n{WORK}")
    for name in "picked", "other":
        shutil.copy(PROGRAMS / "answers.py", write(f"{name}/answers.py"))
    script = """
        import subprocess, sys
        def start(name):
            child = subprocess.Popen([sys.executable, name + "/answers.py"], stdin=-1, stdout=-1)
            child.stdout.readline()
            return child
        children = [start("picked"), start("other")]
        print("ready", flush=True)
        input()
        children += [start("picked"), start("other")]
        print(flush=True)
        input()
        for power, child in enumerate(children):
            child.communicate(b"call %d" % 2**power)
        """
    parent = host.python(python, script=write("picked.py", script))
    stranger = host.python(python, script="picked/answers.py")
    host.start()
    name = host.ctl("start", "web", "--pid", inner_pid(*children(parent.pid))).stdout.strip()
    ask(parent)
    host.wait_for_processes(name, 3)
    work(16, stranger)
    parent.communicate("\n")
    wait_until(lambda: len(host.status()["rules"]) == 1)
    assert leaves(*host.traces()) == 1 + 4


def test_only_root_and_one_group_may_call_and_none_can_block_it(host):
    host.configure(EVERYTHING, "group = staff")
    program = host.python(BRIDGED)
    host.start()
    words = [shutil.copy(TRACER, "."), "ctl", "--socket", host.socket]
    refused = run([*words, "stop"], status=1, user="nobody", group="nogroup", extra_groups=[])
    assert "only root and the group staff" in refused.message()
    for groups in (
        {"group": "staff", "extra_groups": []},
        {"group": "nogroup", "extra_groups": ["staff"]},
    ):
        assert "recording" in run([*words, "status"], user="nobody", **groups).stdout

    def connect():
        connection = host.stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(host.socket))
        return connection

    for _ in range(50):
        connect().sendall(b'{"comm')
    garbled = [b"\xff\0\n", b"[]\n", b"{}\n", b"[" * 8191, b'{"command": 1, "rule": []}\n']
    garbled += [
        b'{"command": "start", "settings": %s}\n' % bad
        for bad in (b"1", b"[1]", b"[[]]", b'[["probes", "bridge"]]')
    ]
    for request in garbled:
        (connection := connect()).sendall(request)
        assert list(json.loads(connection.makefile().read())) == ["error"]
    with connect() as impatient:
        impatient.sendall(b'{"command": "status"}\n')
    work(3, program)
    assert leaves(*dump(host)) == 3


BAD_RULES = {
    "[rule a]\nunit = a\nfliter = x": ":3: a rule has no key 'fliter'",
    "[rule a]\nunit = a\n\nfilter = depth>3": ":4: ",
    "[rule a]\nprobes = auto": ":2: rule a picks no process",
    "[rule a]\nuser = no-such-user": ":2: user takes a user of this host",
    "[rule a]\nall = yes\nevery = 1m": ":3: rule a needs a duration",
    "[rule a]\nall = yes\nrotate = 1m\nlast = 1s": ":3: rule a is a flight recorder",
    "[rule a]\nall = yes\nevents = -python\nwithin = f": ":3: rule a is at fault",
    "[rule a]\nall = yes\nlabel = x": ":3: label takes KEY=VALUE",
    "[rule a]\nall = yes\noutput = /etc/passwd": ":3: a rule has no key 'output'",
    "[rule ../a]\nall = yes": ":2: this is in [rule ../a]",
    "unit = a": ":1: this is in []",
    "[daemon]\nspool-size = big": ":2: spool-size takes a size",
    "[daemon]\nspool = here": ":2: spool takes an absolute path",
    "[rule a]\nnonsense": ":2: ",
}


def test_check_names_the_file_and_line():
    for text, message in BAD_RULES.items():
        write("etc/conf.d/x.ini", text)
        assert (
            tool("daemon", "--check", "--config", "etc", status=1)
            .message()
            .startswith("etc/conf.d/x.ini" + message)
        ), text
    for path, rules in (
        ("tools/packaging/examples/rules.ini", 6),
        ("tools/packaging/daemon.ini", 0),
        ("tests/samples/daemon-1.ini", 4),
    ):
        write("copy.ini", (ROOT / path).read_text())
        assert f"has {rules} rules" in tool("daemon", "--check", "--config", "copy.ini").message()


def test_nobody_but_root_may_be_able_to_change_the_rules():
    def verdict(status):
        return tool("daemon", "--check", "--config", "top/etc", status=status).message()

    write("top/etc/conf.d/x.ini", "[rule a]\nall = yes")
    write("elsewhere/deep/y.ini", "[rule b]\nall = yes")
    os.symlink("elsewhere/deep", "hop")
    os.symlink("../../hop/y.ini", "top/etc/y.ini")
    os.symlink("/dev/null", "top/etc/masked.ini")
    assert "has 2 rules" in verdict(0)
    changeable = ["top", "top/etc", "top/etc/conf.d", "top/etc/conf.d/x.ini", "elsewhere"]
    for path in map(Path, [*changeable, "elsewhere/deep"]):
        mode = path.stat().st_mode
        for bit, who in (0o020, "its group"), (0o002, "anyone"):
            path.chmod(mode | bit)
            assert f"{path.name}: {who} can write it" in verdict(1), path
        path.chmod(mode)
    for path in *changeable, "hop", "top/etc/y.ini", "top/etc/masked.ini":
        os.lchown(path, 65534, -1)
        assert f"{Path(path).name} belongs to another user" in verdict(1), path
        os.lchown(path, 0, -1)
    # Others can't replace what is in a sticky folder, but they could add to it.
    os.chmod("top", 0o1777)
    assert "has 2 rules" in verdict(0)
    os.chmod("top/etc", 0o1777)
    assert "etc: anyone can write it" in verdict(1)


def test_a_reload_changes_only_what_changed_and_a_bad_one_nothing(host):
    host.configure(f"{EVERYTHING}[rule other]\nall = yes\nprobes = auto\n{WORK}")
    program = host.python(BRIDGED)
    host.start()
    workers = children(host.pid)
    work(1, program)
    drop_in = write(host.folder / "etc/conf.d/z.ini", "[rule other]\nfilter = func=")
    assert "z.ini:2" in host.ctl("reload", status=1).message()
    os.kill(host.pid, signal.SIGHUP)
    wait_until(lambda: host.status()["reload_failures"] == 2)
    assert children(host.pid) == workers

    write(drop_in, "[rule other]\nfilter = func==work")
    host.ctl("reload")
    wait_until(lambda: host.rule("other")["state"] == "recording" and len(host.traces()) == 1)
    assert children(host.pid)[0] == workers[0]
    work(2, program)
    assert counts(calls_of(read_slices(*dump(host, "other")))) == {"work": 1}
    assert leaves(*dump(host, "web")) == 3


def test_a_killed_recorder_or_daemon_loses_no_file(host):
    host.configure(EVERYTHING)
    program = host.python(BRIDGED)
    host.start()
    work(4, program)
    wait_until(lambda: host.rule("web")["calls"] == 5)
    kill(*children(host.pid))
    wait_until(
        lambda: host.rule("web")["failures"] == 1 and host.rule("web")["state"] == "recording"
    )
    work(9, program)
    wait_until(lambda: host.rule("web")["calls"] == 15)
    kill(*descendants(host.pid), host.pid)
    host.daemon.wait()
    host.start()
    assert [(leaves(trace), index_of(trace)["complete"]) for trace in host.traces()] == [
        (4, False),
        (9, False),
    ]


def test_the_spool_drops_sent_files_first_and_counts_the_rest(host):
    host.configure(EVERYTHING, "spool-size = 1MB")
    shutil.copytree(ROOT / "tests/samples/spool-1", host.spool, copy_function=shutil.copy)
    (sample,) = host.traces()
    for name, age in ("old", 8 * 24), ("first", 4), ("second", 3), ("third", 2), ("sent", 1):
        trace = write(host.spool / f"a_{name}_1.pftrace", "x" * (400_000 if name != "old" else 1))
        os.utime(trace, (time.time() - age * 3600,) * 2)
    write(host.spool / ".sent/a_sent_1.pftrace")
    host.start()
    assert [trace.name for trace in host.traces()] == [
        "a_second_1.pftrace",
        "a_third_1.pftrace",
        sample.name,
    ]
    assert report(sample)["calls"] == index_of(sample)["calls"]
    assert re.findall(r"dropped (\S+) unsent, to keep within (\S+)\.", host.log()) == [
        ("a_old_1.pftrace", "spool-age"),
        ("a_first_1.pftrace", "spool-size"),
    ]
    metrics = host.metrics()
    assert [
        metrics[name]
        for name in ("dropped_files_total", "dropped_bytes_total", "upload_backlog_files")
    ] == [2, 400_001, 3]
    assert metrics["spool_bytes"] == sum(path.stat().st_size for path in host.spool.glob("*_*"))
    assert os.listdir(host.spool / ".sent") == []


def test_a_full_disk_stops_neither_the_daemon_nor_the_program(host):
    host.configure(EVERYTHING + "max-overhead = 100")
    host.spool.mkdir()
    run([*host.inside, "mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", host.spool])
    program = host.python(BRIDGED)
    host.start()
    seen = Path(f"/proc/{host.pid}/root{host.spool}")
    (seen / "ballast").write_bytes(bytes(200_000))
    work(300_000, program)
    wait_until(lambda: host.rule("web")["write_errors"])
    assert "No space left on device" in host.log()
    work(1, program)
    (seen / "ballast").unlink()
    wait_until(lambda: host.rule("web")["state"] == "recording")
    work(6, program)
    assert calls_in(report(seen / Path(dump(host)[-1]).name)["rows"])["leaf"] in (6, 7)
