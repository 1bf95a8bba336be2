"""Debian's kernels and both architectures, in QEMU. The guest traces; the host reads the traces."""

import functools
import json
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import interrupting
import pytest
import test_attach
import test_descendants
import test_trees
from harness import OWN_CODE, Run, command_line
from perfetto import outline, outlines, read_slices
from reading import report
from rig import PROGRAMS, RIG, ROOT
from sampling import stacks

# On several threads, the x86 emulator can miss a kernel's patching of its own code, and crash it.
MACHINES = {
    "amd64": ("qemu-system-x86_64 -cpu max -accel tcg,thread=single", "ttyS0", "x86_64-linux-gnu"),
    "arm64": (
        "qemu-system-aarch64 -M virt -cpu max,sve256=on,pauth-impdef=on",
        "ttyAMA0",
        "aarch64-linux-gnu",
    ),
}
# Debian 11 has Linux 5.10, 12 has 6.1, and 13 has 6.12.
KERNELS = [("amd64", "bookworm"), ("amd64", "trixie"), ("arm64", "bookworm"), ("arm64", "trixie")]
SOURCES = [
    ("3.9", "native"),
    ("3.15", "native"),
    ("3.9", "bridge"),
    ("3.11", "bridge"),
    ("3.13", "bridge"),
    ("3.15", "bridge"),
]
FROM_RIG = ("3.12", "3.14t")
JOBS = {
    "shapes": (["shapes.py", *test_trees.SHAPES], OWN_CODE),
    "forks": (["forks.py"], OWN_CODE),
    "daemons": (["daemons.py"], OWN_CODE),
    "depth": (["fib.py", "15"], "func==fib, depth<=3"),
    "duration": (
        ["fib.py", "15"],
        "func==fib, depth<=3, duration>0",
        "--max-overhead=100",
        "--within=fib",
        "--hide=x()",
        "--events=+gil,+audit",
    ),
}
# The emulator's CPUs take turns of up to 100 ms, which now and then outlasts the hold at exec.
LAUNCH = """
mkdir -p {folder}; cd {folder}
for try in 1 2 3 4; do {tracer} 2>stderr; echo $? >status; grep -qs late_execs summary.json || break; done
"""

# Each way of waiting, and whether input ends it, or else a signal.
WAITS = {"read": True, "epoll_wait_for_a_time": True, "nanosleep": False, "compute": False}
CAUSES = {"read": "pipe", "epoll_wait_for_a_time": "poll", "nanosleep": "sleep"}
# After the pause, a starved thread may not be back in its wait before it is woken.
ATTACH = """
mkfifo input; {python} /programs/blocked.py {way} <>input >stdout & target=$!
until grep -q ready stdout; do sleep 0.1; done; sleep 1
{tracer} --pid $target 2>stderr & tracer=$!
until grep -qs bpftrace-py: stderr; do sleep 0.1; done
[ {way} = compute ] || until grep -q sleeping /proc/$target/status; do sleep 0.1; done; sleep 0.2
{wake}; wait $tracer; echo $? >status; rm input
"""
# The emulator is slow, so each has a capture of its own and timeouts are long.
BLOCKING = """
mkfifo input; TIMEOUT_SECONDS=12 {python} /programs/blocking_calls.py {name} <>input >stdout &
target=$!; until grep -qs ready stdout; do sleep 0.1; done; sleep {rest}
{tracer} --pid $(cut -d' ' -f3 stdout) 2>stderr & tracer=$!
until grep -qs bpftrace-py: stderr; do sleep 0.1; done
echo >input; wait $tracer; echo $? >status; wait $target; rm -f input fifo
"""


# Every other one has a root, a user and namespaces of its own, as in a container.
CONTAINER = "unshare -Urpfm chroot /box"
ALL_PYTHONS = """
mkdir -p /out/all-passive-plain; cd /out/all-passive-plain
{tracer} --all -d 4s 2>stderr; echo $? >status
mkdir /out/all-sample-native; cd /out/all-sample-native
{tracer} --all -d 4s --probes sample --events +native 2>stderr; echo $? >status
"""
COMPRESSES = """
import os, time, zlib
def works():
    zlib.compress(os.urandom(200_000))
    time.sleep(0.3)
os.write(1, b"ready")
while True: works()
"""
SERVES = """
import time
def application(environ, start_response):
    kept.append(bytes(5_000_000))
    time.sleep(1.5)
    return []
kept = []
application({"REQUEST_METHOD": "GET", "PATH_INFO": "/7"}, print)
"""


OBSTACLES = """
mount -t securityfs none /sys/kernel/security; mkdir -p /out/all-doctor-{name}; cd /out/all-doctor-{name}
({change}; exec /bpftrace-py doctor --json >stdout 2>stderr); echo $? >status
"""
POLICIES = {
    "apparmor": "cat /profile >/sys/kernel/security/apparmor/.load; echo exec box >/proc/self/attr/apparmor/exec",
    "yama": "echo 3 >/proc/sys/kernel/yama/ptrace_scope",
    "lockdown": "echo confidentiality >/sys/kernel/security/lockdown",
}
RUNS_OUT = """
mkdir -p /out/3.11-bridge-oom /cgroup; cd /out/3.11-bridge-oom; mount -t cgroup2 none /cgroup
echo +memory >/cgroup/cgroup.subtree_control; mkdir /cgroup/small; echo 100M >/cgroup/small/memory.max
/bpftrace-py -o t.pftrace --events memory -- sh -c 'echo 0 >/cgroup/small/cgroup.procs
exec /usr/bin/python3 -Sc "kept = []
while True: kept.append(bytes([1]) * 1_000_000)"' 2>stderr; echo $? >status
cp /cgroup/small/memory.events .
"""


@functools.cache
def build(arch, root):
    """The static program, as it is released."""
    triplet = MACHINES[arch][2]
    machine = triplet.partition("-")[0]
    subprocess.run(["make", "-s", "-C", ROOT, f"static-{machine}"], check=True)
    vectors = "-mavx2" if arch == "amd64" else "-march=armv8.2-a+sve"
    words = [f"{triplet}-gcc", "-O3", vectors, "-shared", "-fPIC", PROGRAMS / "computes.c", "-lm"]
    subprocess.run([*words, "-o", root / "computes.so"], check=True)
    return ROOT / f"build/static-{machine}/bpftrace-py"


def python_in(guest, version):
    return "/usr/bin/python3" if version == "3.11" else f"{guest}/{version}/usr/bin/python{version}"


def job_lines(guest, sources):
    for version, probes in sources:
        python = python_in(guest, version)
        for job, ([script, *arguments], *flags) in JOBS.items():
            command = [python, f"/programs/{script}", *arguments]
            words = command_line(command, "--probes", probes, "-f", *flags, tracer="/bpftrace-py")
            folder = f"/out/{version}-{probes}-{job}"
            yield LAUNCH.format(folder=folder, tracer=shlex.join(words))
        words = command_line([], "--probes", probes, "-f", OWN_CODE, tracer="/bpftrace-py")
        for way, by_input in WAITS.items():
            folder = f"/out/{version}-{probes}-{way}"
            yield f"mkdir -p {folder}; cd {folder}; cp /computes.so ."
            wake = "echo >input" if by_input else "kill -USR1 $target"
            yield ATTACH.format(python=python, way=way, tracer=shlex.join(words[:-1]), wake=wake)


def server_lines(guest, sources):
    [(version, probes)] = sources
    flags = "--slow=1s", "--events=+memory,+native", "--filter=origin==user"
    words = command_line([python_in(guest, version), "-Sc", SERVES], *flags, tracer="/bpftrace-py")
    folder = f"/out/{version}-{probes}-server"
    yield LAUNCH.format(folder=folder, tracer=shlex.join(words))


def oldest_lines(guest, sources):
    yield from job_lines(guest, sources)
    command = [python_in(guest, "3.9"), "/programs/fib.py", "25"]
    words = command_line(command, "--probes=passive", tracer="/bpftrace-py")
    yield LAUNCH.format(folder="/out/3.9-passive-fib", tracer=shlex.join(words))


def run_guest(arch, suite, root, folder, arguments):
    """Until it powers off. Then copies its /out into the folder."""
    disk = Path(folder, "disk")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G"], check=True)

    qemu, console, _ = MACHINES[arch]
    words = [*qemu.split(), "-m", "2G", "-smp", "2", "-nographic", "-nic", "none", "-no-reboot"]
    words += [
        "-drive",
        f"file={disk},format=raw,if=none,id=disk",
        "-device",
        "nvme,drive=disk,serial=1",
    ]
    words += ["-kernel", RIG / f"guest-{arch}/{suite}.vmlinuz"]
    words += [
        "-append",
        f"root=/dev/nvme0n1 rootwait rw {arguments} console={console} panic=-1 quiet",
    ]
    subprocess.run(words, check=True, stdin=subprocess.DEVNULL, timeout=1500)
    subprocess.run(["debugfs", "-R", f"rdump /out {folder}", disk], check=True)
    disk.unlink()


def blocking_lines(guest, sources):
    [(version, probes)] = sources
    flags = ["--probes", probes, "--no-children", "-f", interrupting.FILTER]
    tracer = shlex.join(command_line([], *flags, tracer="/bpftrace-py")[:-1])
    yield "ip link set lo up; mkdir /dev/pts; mount -t devpts pts /dev/pts"
    yield "[ -e /dev/fuse ] || insmod /fuse-$(uname -r).ko"
    for name in interrupting.CASES:
        folder = f"/out/{version}-{probes}-{name}"
        python, rest = python_in(guest, version), 3 if name in interrupting.TIMED else 0.5
        yield f"mkdir -p {folder}; cd {folder}"
        yield BLOCKING.format(python=python, name=name, rest=rest, tracer=tracer)


def copy_from_rig(root, version):
    """Just enough of one of this host's interpreters to run COMPRESSES."""
    home, prefix = RIG / f"conda-{version}", root / version
    library = f"lib/python{version}"
    names = ["bin/python", "lib/libz.so.1", f"{library}/*.py", f"{library}/lib-dynload/zlib*"]
    for path in (found for name in names for found in home.glob(name)):
        (prefix / path.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, prefix / path.relative_to(home))
    shutil.copytree(
        home / library / "encodings", prefix / library / "encodings", dirs_exist_ok=True
    )
    return f"/{version}/bin/python"


def all_lines(guest, versions):
    yield "mkdir -p /box; mount -o rbind / /box"
    for number, version in enumerate(versions):
        python = python_in(guest, version)
        if version in FROM_RIG:
            python = copy_from_rig(guest / "root", version)
        yield f"{CONTAINER * (number % 2)} {python} -Sc {shlex.quote(COMPRESSES)} >/ready{number} &"
        yield f"while [ ! -s /ready{number} ] && kill -0 $!; do sleep 0.2; done"
    yield ALL_PYTHONS.format(tracer="/bpftrace-py -o t.pftrace --summary summary.json")


@functools.cache
def boot(arch, suite, sources=tuple(SOURCES), jobs=job_lines):
    """Runs every job, and returns the folder of their results, which lasts while it is cached."""
    guest, work = RIG / f"guest-{arch}", tempfile.TemporaryDirectory()
    root = guest / "root"
    shutil.copy(build(arch, root), root)
    shutil.copytree(PROGRAMS, root / "programs", dirs_exist_ok=True)
    lines = [
        "#!/bin/busybox sh",
        "busybox mkdir -p /applets /proc /sys /out",
        "/bin/busybox --install -s /applets",
    ]
    lines += ["export PATH=/applets", "mount -t proc proc /proc", "mount -t sysfs sysfs /sys"]
    lines += [
        "mkdir -p /dev; mount -t devtmpfs dev /dev",
        *jobs(guest, sources),
        "sync",
        "poweroff -f",
    ]
    (root / "init").write_text("\n".join(lines) + "\n")
    (root / "init").chmod(0o755)
    run_guest(arch, suite, root, work.name, "init=/init")
    return work


def result_of(work, version, probes, job):
    folder = Path(work.name, f"out/{version}-{probes}-{job}")
    return Run(folder, int((folder / "status").read_text()), "", (folder / "stderr").read_text())


@pytest.mark.parametrize(("version", "probes"), SOURCES)
@pytest.mark.parametrize(("arch", "suite"), KERNELS)
def test_exact_trees(arch, suite, version, probes):
    results = {job: result_of(boot(arch, suite), version, probes, job) for job in JOBS}
    for result in results.values():
        assert result.status == 0, result.stderr
        assert {process["probes"] for process in result.summary["processes"]} == {probes}, (
            result.stderr
        )

    assert outline(results["shapes"].slices).splitlines() == test_trees.shapes_tree().splitlines()
    assert outlines(results["forks"].slices) == test_descendants.FORKS_TREES
    assert outlines(results["daemons"].slices) == test_descendants.DAEMONS_TREES
    for job in "depth", "duration":
        assert outline(results[job].slices) == "fib\n" + "  fib\n    fib\n    fib\n" * 2


@pytest.mark.parametrize(("version", "probes"), SOURCES)
@pytest.mark.parametrize(("arch", "suite"), KERNELS)
def test_attaching(arch, suite, version, probes):
    for way in WAITS:
        result = result_of(boot(arch, suite), version, probes, way)
        assert result.status == 0, result.stderr
        assert (result.folder / "stdout").read_text() == "ready\nundisturbed\n", way
        assert outline(result.slices) == test_attach.blocked_tree(way)
        assert way == "compute" or CAUSES[way] in {name.split()[0] for name in result.named("idle")}


@pytest.mark.parametrize("name", interrupting.CASES)
@pytest.mark.parametrize(("arch", "suite"), KERNELS)
def test_blocking_calls(arch, suite, name):
    work = boot(arch, suite, (("3.15", "bridge"),), blocking_lines)
    result = result_of(work, "3.15", "bridge", name)
    assert result.status == 0, result.stderr
    assert (result.folder / "stdout").read_text().splitlines()[1:] == [f"{name} whole"]
    assert interrupting.reasons(result) == []
    assert outline(result.slices) == "afterwards\n" * 100


@pytest.mark.parametrize(("arch", "suite"), KERNELS)
def test_requests_and_memory(arch, suite):
    work = boot(arch, suite, (("3.11", "bridge"),), server_lines)
    result = result_of(work, "3.11", "bridge", "server")
    assert result.status == 0, result.stderr
    assert [r["route"] for r in report("--requests", result.trace)["requests"]] == ["GET /{id}"]
    rows = report("--memory", "--by=route", result.trace)["rows"]
    assert 5e6 < {row["name"]: row["live_bytes"] for row in rows}["GET /{id}"] < 7e6


def test_the_oldest_kernel_takes_the_programs():
    """Quick enough for CI. Its verifier is stricter than the host's, about the stack above all."""
    work = boot("amd64", "bookworm", (("3.9", "auto"),), oldest_lines)
    for job, probes in ("depth", "native"), ("duration", "bridge"):
        result = result_of(work, "3.9", "auto", job)
        assert result.status == 0, result.stderr
        assert "warning: there are no idle" not in result.stderr
        assert result.summary["processes"], result.stderr
        assert (len(result.slices), result.summary["processes"][0]["probes"]) == (7, probes)
    # A hand-over adds threads that BPF has already, which this kernel reports in its own way.
    summary = result_of(work, "3.9", "passive", "fib").summary
    assert (summary["processes"][0]["probes"], summary["lost_records"]) == ("sample", 0)


def check_all(arch, suite):
    versions = ("3.9", "3.11", "3.13", "3.15", *FROM_RIG * (arch == "amd64"))
    work = boot(arch, suite, versions, all_lines)
    plain = result_of(work, "all", "passive", "plain")
    native = result_of(work, "all", "sample", "native")
    for result in plain, native:
        assert (result.status, result.summary["skipped"]) == (0, []), result.stderr
        seen = {s.pid for s in read_slices(result.trace) if s.function == "works"}
        pythons = {p["pid"]: p["python"].split(".")[1] for p in result.summary["processes"]}
        assert sorted(pythons[pid] for pid in seen) == sorted(v[2:].rstrip("t") for v in versions)
    probes = sorted(process["probes"] for process in plain.summary["processes"])
    assert probes == ["native"] * 2 + ["sample"] * (len(versions) - 2)
    assert any(stack[:3] == ("<module>", "works", "deflate") for stack in stacks(native.trace))


def test_the_oldest_kernel_shows_every_python():
    check_all(*KERNELS[0])


@pytest.mark.parametrize(("arch", "suite"), KERNELS[1:])
def test_other_kernels_show_every_python(arch, suite):
    check_all(arch, suite)


def test_an_old_kernel_hears_what_it_lacks():
    result = result_of(boot("amd64", "bullseye", (("3.11", "auto"),)), "3.11", "auto", "depth")
    assert result.status == 125
    assert result.message().endswith(
        "lacks BPF cookies (5.15), bpf_loop (5.17), sleepable uprobe programs (6.0)."
        " Boot Linux 6.1 or later\n"
    )


def policy_lines(guest, sources):
    profile = "profile box { file, capability, ptrace, signal, mount, }"
    compiled = subprocess.run(
        ["apparmor_parser", "-QKSq"], input=profile.encode(), capture_output=True, check=True
    )
    (guest / "root/profile").write_bytes(compiled.stdout)
    yield RUNS_OUT
    for name, change in POLICIES.items():
        yield OBSTACLES.format(name=name, change=change)


@pytest.mark.parametrize("name", POLICIES)
def test_doctor_knows_real_policies(name):
    result = result_of(boot("amd64", "bookworm", (), policy_lines), "all", "doctor", name)
    found = json.loads((result.folder / "stdout").read_text())["obstacles"]
    assert {own["name"]: own["prevents_tracing"] for own in found}[name] == (name != "apparmor")
    assert result.status == (name != "apparmor")


def test_the_answer_outlasts_running_out_of_memory():
    result = result_of(boot("amd64", "bookworm", (), policy_lines), "3.11", "bridge", "oom")
    assert result.status == 137 and "oom_kill 1" in (result.folder / "memory.events").read_text()
    top = report("--memory", "--by=line", result.trace)["rows"][0]
    assert top["line"] == 2 and 85e6 < top["live_bytes"] < 106e6
