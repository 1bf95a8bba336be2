"""Runs our image, and others beside it, under Podman and runc, with no network but loopback."""

import platform
from pathlib import Path

from attaching import target
from harness import run
from rig import DIST, VERSION

ARCH = platform.machine()
IMAGE = f"localhost/bpftrace-py:{VERSION}"


class Podman:
    """Its images and containers are all in the test's folder."""

    def __init__(self, stack):
        self.stack, home = stack, Path("podman").resolve()
        self.words = [
            "podman",
            f"--root={home}/root",
            f"--runroot={home}/run",
            f"--tmpdir={home}/tmp",
        ]
        self.words += ["--storage-driver=vfs", "--runtime=runc", "--cgroup-manager=cgroupfs"]
        self.words += ["--events-backend=none"]
        stack.callback(self._remove_all)
        self("load", "--input", DIST / f"bpftrace-py-{VERSION}-{ARCH}.oci.tar")

    def __call__(self, *words, **options):
        return run([*self.words, *words], **options)

    def _remove_all(self):
        for name in self("ps", "--all", "--quiet").stdout.split():
            self("rm", "--force", "--depend", "--ignore", "--time=0", name)

    def command(self, *words):
        """Podman's own limits are higher than a test's host may allow."""
        limits = [f"--ulimit={name}=4096:4096" for name in ("nofile", "nproc")]
        return [*self.words, "run", "--network=none", *limits, "--pull=never", *words]

    def start(self, *words):
        return self.stack.enter_context(target(self.command("--interactive", *words)))
