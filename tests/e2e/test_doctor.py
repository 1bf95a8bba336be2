"""bpftrace-py doctor, on hosts that really lack things."""

import json
import shutil

import pytest
from harness import hidden, run
from rig import TRACER

CHECKS = ["procfs", "privileges", "bpf", "uprobes", "ptrace", "tracefs", "memfd"]


def test_healthy_host():
    assert json.loads(run([TRACER, "doctor", "--json"]).stdout) == {
        "native": True,
        "bridge": True,
        "checks": [{"name": name, "finding": "ok"} for name in CHECKS],
    }
    text = run([TRACER, "doctor"]).stdout
    assert [line.split()[0] for line in text.splitlines()[:7]] == ["ok"] * 7
    assert text.endswith("\nnative probes: yes\nthe bridge:    yes\n")


@pytest.mark.parametrize(
    ("prefix", "lacking", "remedy", "unknown"),
    [
        (["unshare", "--pid", "--fork"], "procfs", "Mount this namespace's own", CHECKS[2:]),
        (["setpriv", "--reuid=65534"], "privileges", "Run this with sudo", CHECKS[2:]),
        (["setpriv", "--bounding-set=-sys_ptrace"], "privileges", "--privileged", CHECKS[2:]),
        (hidden("/sys/kernel/btf"), "bpf", "CONFIG_DEBUG_INFO_BTF", ["uprobes"]),
        (hidden("/sys/bus/event_source"), "uprobes", "CONFIG_UPROBE_EVENTS", []),
        (["strace", "-f", "-o", "/dev/null"], "ptrace", "Run without a debugger", []),
    ],
)
def test_each_lack_has_its_remedy(prefix, lacking, remedy, unknown):
    command = [*prefix, shutil.copy(TRACER, "."), "doctor"]
    report = json.loads(run([*command, "--json"], status=1).stdout)

    expected = (
        dict.fromkeys(CHECKS, "ok") | dict.fromkeys(unknown, "unknown") | {lacking: "lacking"}
    )
    assert {check["name"]: check["finding"] for check in report["checks"]} == expected
    assert (report["native"], report["bridge"]) == (False, False)
    [problem] = [check["problem"] for check in report["checks"] if "problem" in check]
    assert remedy in problem
    assert problem in run(command, status=1).stdout
