"""bpftrace-py doctor, on hosts that really lack things."""

import json
import shutil
import subprocess

import pytest
from harness import hidden, run, write
from rig import TRACER

CHECKS = ["procfs", "privileges", "bpf", "uprobes", "ptrace", "tracefs", "memfd"]


def test_healthy_host():
    report = json.loads(run([TRACER, "doctor", "--json"]).stdout)
    assert not any(obstacle["prevents_tracing"] for obstacle in report.pop("obstacles"))
    assert report == {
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


def showing(files):
    """A prefix under which these files are there. tests/vm and tests/dist try the real things."""
    lines = []
    for folder in {path.rpartition("/")[0] for path in files if path.startswith("/sys")}:
        lines.append(f"mount -t tmpfs tmpfs {'/'.join(folder.split('/')[:3])}; mkdir -p {folder}")
    lines.sort()
    for number, (path, text) in enumerate(files.items()):
        source = write(f"file{number}", text + "\n")
        lines.append(
            f"cp {source} {path}" if path.startswith("/sys") else f"mount --bind {source} {path}"
        )
    return ["unshare", "--mount", "sh", "-ec", "; ".join([*lines, 'exec "$@"']), "sh"]


RELEASE, ENFORCE = "/proc/sys/kernel/osrelease", "/sys/fs/selinux/enforce"


@pytest.mark.parametrize(
    ("files", "name", "prevents", "remedy"),
    [
        ({RELEASE: "4.4.0-19041-Microsoft"}, "wsl", True, "wsl --set-version"),
        ({RELEASE: "5.15.153.1-microsoft-standard-WSL2"}, "wsl", True, "wsl --update"),
        ({RELEASE: "6.6.87.2-microsoft-standard-WSL2"}, "wsl", None, ""),
        ({ENFORCE: "1"}, "selinux", False, "label=type:spc_t"),
        ({ENFORCE: "0"}, "selinux", None, ""),
        (
            {ENFORCE: "1", "/sys/fs/selinux/booleans/deny_ptrace": "1 1"},
            "selinux",
            True,
            "setsebool",
        ),
    ],
)
def test_obstacles(files, name, prevents, remedy):
    done = subprocess.run([*showing(files), TRACER, "doctor", "--json"], capture_output=True)
    found = [own for own in json.loads(done.stdout)["obstacles"] if own["name"] == name]
    assert [(own["prevents_tracing"], remedy in own["problem"]) for own in found] == (
        [] if prevents is None else [(prevents, True)]
    )


def test_a_rootless_container_hears_why():
    prefix = ["unshare", "--map-root-user"]
    assert (
        "rootless container" in run([*prefix, shutil.copy(TRACER, "."), "doctor"], status=1).stdout
    )
