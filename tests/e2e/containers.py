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
        stack.callback(self, "rm", "--all", "--force", "--time=0")
        self("load", "--input", DIST / f"bpftrace-py-{VERSION}-{ARCH}.oci.tar")

    def __call__(self, *words, **options):
        return run([*self.words, *words], **options)

    def command(self, *words):
        """The limits are inherited, since a sandbox may not let them be raised."""
        return [*self.words, "run", "--network=none", "--ulimit=host", "--pull=never", *words]

    def start(self, *words):
        return self.stack.enter_context(target(self.command("--interactive", *words)))
