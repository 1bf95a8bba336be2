"""Pods, by the cgroups and files that a kubelet makes. tests/fleet has a real one."""

import re
import uuid
from pathlib import Path

import pytest
from attaching import answering, ask, attach, inner_pid, joining, namespace, own_cgroup, within
from harness import children, run, write
from hosts import Host
from perfetto import outline
from reading import PYTHON, calls_in, report
from rig import ROOT, TRACER

LAYOUTS = {
    "containerd-cgroupfs": "kubepods/burstable/pod{uid}/{id}",
    "containerd-systemd": "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{under}.slice/cri-containerd-{id}.scope",
    "crio-cgroupfs": "kubepods/pod{uid}/crio-{id}",
    "crio-systemd": "kubepods.slice/kubepods-pod{under}.slice/crio-{id}.scope/container",
}
PODS = [
    ("shop", "web-7d4b9-x2", "app"),
    ("shop", "web-7d4b9-x2", "sidecar"),
    ("other", "web-1", "app"),
]


def start_pods(stack, inside, layout):
    """The first process of `inside` stands for the node's."""
    top, uids, programs = stack.enter_context(own_cgroup()), {}, []
    run([*inside, "mount", "-t", "tmpfs", "tmpfs", "/var/log"])
    for space, pod, container in PODS:
        uid = uids.setdefault((space, pod), str(uuid.uuid4()))
        cgroup = top / layout.format(uid=uid, under=uid.replace("-", "_"), id=uuid.uuid4().hex * 2)
        cgroup.mkdir(parents=True)
        run([*inside, "mkdir", "-p", f"/var/log/pods/{space}_{pod}_{uid}/{container}"])
        log = write(f"kubelet/pods/{uid}/containers/{container}/0a1b2c3d")
        script = f'mount --bind {log} {write("termination-log")}; exec "$@"'
        prefix = [*joining(cgroup), *inside, "unshare", "--mount", "sh", "-ec", script, "sh"]
        programs.append(stack.enter_context(answering(PYTHON, prefix)))
    return programs


def call_each(programs):
    for count, program in zip([1, 10, 100], programs, strict=True):
        assert ask(program, f"call {count}") == "done"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_command_line_picks_by_name(stack, layout):
    node = stack.enter_context(namespace())
    programs = start_pods(stack, within(node), LAYOUTS[layout])
    flags = (
        "--namespace=shop",
        "--pod=web-*",
        "--container=app",
        "--probes=bridge",
        "-f",
        "func==leaf",
    )
    with attach(*flags, inside=node) as capture:
        call_each(programs)
        result = capture.stop()
    assert outline(result.slices) == "leaf\n"
    assert result.slices[0].pid == inner_pid(programs[0].python_pid)
    labels = "namespace=shop", "pod=web-7d4b9-x2", "container_name=app", "service=app"
    assert calls_in(report(result.trace, *(f"--label={label}" for label in labels))["rows"]) == {
        "leaf": 1
    }


def test_a_rule_does_too_and_a_report_tells_them_apart(stack):
    host = Host(stack)
    programs = start_pods(stack, host.inside, LAYOUTS["containerd-systemd"])
    host.configure("[rule pods]\npod = web-*\nprobes = bridge\nfilter = func==leaf")
    host.start()
    host.wait_for_processes("pods", 3)
    call_each(programs)
    host.stop()
    for label, count in ("rule=pods", 111), ("namespace=shop", 11), ("container_name=app", 101):
        assert calls_in(report(host.spool, "--label", label)["rows"]) == {"leaf": count}


def test_pods_are_a_target_of_their_own():
    assert "can't be given with --pid" in run([TRACER, "--pid=1", "--pod=x"], status=2).message()


CHART = (ROOT / "tools/packaging/chart/templates/daemonset.yaml").read_text()
CAPABILITIES = re.search(r"add: \[(.*)\]", CHART)[1].lower().split(", ")


@pytest.mark.parametrize("lacking", [None, *CAPABILITIES])
def test_the_daemon_needs_each_of_the_chart_s_capabilities_and_no_network(stack, lacking):
    host = Host(stack)
    host.configure("[rule all]\nall = yes\nprobes = bridge\nfilter = func==leaf")
    program = host.python(PYTHON, "setpriv", "--reuid=4321", "--regid=4321", "--clear-groups")
    kept = "".join(f",+{name}" for name in CAPABILITIES if name != lacking)
    prefix = "setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"
    if lacking in ("sys_admin", "sys_ptrace"):
        words = *host.inside, *prefix, TRACER, "daemon", "--config", host.folder / "etc"
        assert lacking.upper() in run(words, status=1).message()
        return
    host.start(prefix)
    assert Path(f"/proc/{host.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    host.wait_for_processes("all", lacking != "dac_override")
    assert ("not traced" in host.log()) == (lacking == "dac_override"), host.log()
    masks = [
        re.search(r"CapPrm:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
        for pid in children(host.pid)
    ]
    assert [int(mask, 16) >> 21 & 1 for mask in masks] == [lacking == "checkpoint_restore"]
    ask(program, "call 3")
    host.stop()
    if lacking != "dac_override":
        assert calls_in(report(host.spool)["rows"]) == {"leaf": 3}
