"""Puts the tracer in the wheel: the static program for `make wheel`, or else one that is built here."""

import os
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface  # type: ignore[import-not-found]


class TracerHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: "dict[str, Any]") -> None:
        static = os.environ.get("BPFTRACE_PY_STATIC")
        name = f"bpftrace_py-{self.metadata.version}"
        files = build_data["force_include"]
        if static:
            arch = os.environ["BPFTRACE_PY_ARCH"]
            platform = f"manylinux2014_{arch}.manylinux_2_17_{arch}.musllinux_1_1_{arch}"
            files[f"{static}/NOTICES"] = f"{name}.dist-info/licenses/NOTICES"
        else:
            platform = sysconfig.get_platform().replace("-", "_")
        files[f"{static or self._compile()}/bpftrace-py"] = f"{name}.data/scripts/bpftrace-py"
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)

    def _compile(self) -> str:
        self._folder = tempfile.TemporaryDirectory()
        make = [
            "make",
            "-s",
            f"-j{os.cpu_count() or 1}",
            f"BUILD={self._folder.name}",
            "CFLAGS=-O2",
        ]
        for command in ["sh", "tools/check-build-tools"], make:
            if subprocess.run(command, cwd=self.root, check=False).returncode:
                raise SystemExit(1)
        return self._folder.name
