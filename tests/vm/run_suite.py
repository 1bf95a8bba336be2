"""usage: run_suite.py SUITE FOLDER [PYTEST_ARGUMENT...]

Runs the cases of `make test` on a Debian suite's kernel, in QEMU. That takes hours, so it goes on
from where it was stopped: FOLDER/SUITE.log has the output, and what has passed there is left out.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RIG = Path(os.environ["RIG"])
PYTEST = [sys.executable, "-B", "-m", "pytest"]
PASSED = re.compile(r"^(tests/e2e/.*::.*) PASSED", re.MULTILINE)
# On several threads, the emulator can miss a kernel's patching of its own code, and crash it.
QEMU = """qemu-system-x86_64 -cpu max,-avx,-avx2 -accel tcg,thread=single -m 6G -smp 2 -nographic -nic none -no-reboot
    -device nvme,serial=1 -device nvme-ns,drive=root -device nvme-ns,drive=checkout"""
BOOT = "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 panic=-1 quiet mitigations=off"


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
    (checkout / "cases").write_text("\n".join(cases))
    # A run for each file, so that the reasons for failures come as it goes.
    (checkout / "run").write_text(
        f"""export RIG={RIG} COLUMNS=200
        for file in $(cut -d: -f1 cases | uniq); do
            grep "^$file" cases >some
            {" ".join(PYTEST)} -v --tb=short --rootdir=. --no-header @some
        done"""
    )
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-d", checkout, folder / "disk", "500M"], check=True
    )


def main(suite, folder, *arguments):
    log, guest = Path(folder, f"{suite}.log"), RIG / "guest-suite"
    arguments = arguments or ["tests/e2e"]
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work, log.open("a") as output:
        make_checkout(Path(work), cases_left(log, arguments))
        words = [*QEMU.split(), "-kernel", guest / f"{suite}.vmlinuz", "-append", BOOT]
        for name, disk in ("root", guest / "disk"), ("checkout", f"{work}/disk"):
            words += ["-drive", f"file={disk},format=raw,if=none,id={name},snapshot=on"]
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=output, check=True)
    left = cases_left(log, arguments)
    print(*left, f"{suite}: {len(left)} cases haven't passed; see {log}", sep="\n")
    return bool(left)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
