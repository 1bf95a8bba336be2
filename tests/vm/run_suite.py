"""usage: run_suite.py SUITE FOLDER [PYTEST_ARGUMENT...]

Runs the cases of `make test` on a Debian suite's kernel, in QEMU. That takes hours, so it goes on
from where it was stopped: FOLDER/SUITE.log has the output, and what has passed there is left out.

What fails gets a second run, on a clock that counts the guest's instructions. That is five times
slower, but to the guest it is a steady machine of 1 GHz, which misses no tick.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import host_reader
from perfetto import ask_reader

ROOT = Path(__file__).resolve().parents[2]
RIG = Path(os.environ["RIG"])
PYTEST = [sys.executable, "-B", "-m", "pytest"]
PASSED = re.compile(r"^(tests/e2e/.*::.*) (?:PASSED|SKIPPED)", re.MULTILINE)
SKIPPED = re.compile(r"^tests/e2e/.*::.* SKIPPED.*", re.MULTILINE)
FAILED = re.compile(r"^(tests/e2e/.*::.*) (?:FAILED|ERROR)", re.MULTILINE)
# On several threads, the emulator can miss a kernel's patching of its own code, and crash it.
# Only the root is NVMe, which is built in: Linux 6.12 numbers two such disks in any order.
MACHINE = """-cpu max -accel tcg,thread=single -m 6G -smp 2 -nographic -nic none -no-reboot
    -device nvme,serial=1,drive=root -device virtio-blk,drive=checkout
    -device virtio-serial -device virtserialport,chardev=reader"""
COUNTING = ["-icount", "shift=0,sleep=off"]
BOOT = "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 panic=-1 quiet mitigations=off"


def emulator():
    """Debian 12's hangs when it counts instructions on two CPUs."""
    root = RIG / "guest-qemu/usr"
    libraries = root / "lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    firmware = ["-L", root / "share/qemu", "-L", root / "share/seabios"]
    modules = ["env", f"QEMU_MODULE_DIR={libraries}/qemu"]
    return [*modules, *loader, root / "bin/qemu-system-x86_64", *firmware, *MACHINE.split()]


def cases_left(log, arguments):
    words = [*PYTEST, "--collect-only", "-q", "--rootdir=.", "-m", "not matrix", *arguments]
    listed = subprocess.check_output(words, cwd=ROOT, text=True).splitlines()
    passed = set(PASSED.findall(log.read_text(errors="replace")))
    return [case for case in listed if "::" in case and case not in passed]


def make_checkout(folder, cases):
    checkout = folder / "checkout"
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=shutil.ignore_patterns(".git", "build"))
    for made in ["build/unit/layout_of", *ROOT.glob("build/dist/*-any.whl"), "build/bpftrace-py"]:
        path = (ROOT / made).relative_to(ROOT)
        (checkout / path.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, checkout / path)
    shutil.copy(host_reader.__file__, checkout / "tools/trace-sql")
    (checkout / "cases").write_text("\n".join(cases))
    (checkout / "run").write_text(
        f"""export RIG={RIG} COLUMNS=200 TEST_TIMEOUT=600
        mkdir -p /var/log /var/lib/sudo /var/spool /home /opt /srv /mnt
        PYTHONPATH=tests/vm {" ".join(PYTEST)} -p failures_at_once -v --tb=short --no-summary \\
            -o console_output_style=times --rootdir=. @cases"""
    )
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-d", checkout, folder / "disk", "500M"], check=True
    )


def run(suite, log, cases, clock):
    guest = RIG / "guest-suite"
    with tempfile.TemporaryDirectory() as work, log.open("a") as output:
        make_checkout(Path(work), cases)
        words = [*emulator(), *clock, "-kernel", guest / f"{suite}.vmlinuz", "-append", BOOT]
        for name, disk in ("root", guest / "disk"), ("checkout", f"{work}/disk"):
            words += ["-drive", f"file={disk},format=raw,if=none,id={name},snapshot=on"]
        ours, theirs = socket.socketpair()
        words += ["-chardev", f"socket,id=reader,fd={theirs.fileno()}"]
        with (
            ours,
            theirs,
            subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, pass_fds=[theirs.fileno()]
            ),
        ):
            theirs.close()
            host_reader.serve(ours, ask_reader)


def main(suite, folder, *arguments):
    log, arguments = Path(folder, f"{suite}.log"), arguments or ["tests/e2e"]
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    for clock in [], COUNTING:
        failed = set(FAILED.findall(log.read_text(errors="replace")))
        cases = [case for case in cases_left(log, arguments) if (case in failed) == bool(clock)]
        if cases:
            run(suite, log, cases, clock)
    left = cases_left(log, arguments)
    print(*SKIPPED.findall(log.read_text(errors="replace")), sep="\n")
    print(*left, f"{suite}: {len(left)} cases haven't passed; see {log}", sep="\n")
    return bool(left)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
