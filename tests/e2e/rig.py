"""What tools/make-rig fetched, and the program under test."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
TRACER = Path(os.environ.get("BPFTRACE_PY", ROOT / "build/bpftrace-py")).resolve()
VERSION = re.search(
    r'__version__ = "(.*?)"', (ROOT / "src/python/bpftrace_py/__init__.py").read_text()
)[1]
DIST = ROOT / "build/dist"
WHEEL = DIST / f"bpftrace_py-{VERSION}-py3-none-any.whl"
RIG = Path(os.environ.get("RIG", "/var/cache/bpftrace-py-tests"))


@dataclass(frozen=True)
class Python:
    name: str
    path: Path
    minor: int
    has_probes: bool = False


def _conda(version):
    minor = int(version.split(".")[1].rstrip("t"))
    return Python(f"conda-{version}", RIG / f"conda-{version}/bin/python", minor)


def _debian(minor):
    path = RIG / f"debian-3.{minor}/usr/bin/python3.{minor}"
    return Python(f"debian-3.{minor}", path, minor, has_probes=minor in (9, 15))


CONDA = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
PYTHONS = {
    python.name: python
    for python in [
        *map(_conda, CONDA),
        *map(_debian, [9, 13, 14, 15]),
        Python("system", Path("/usr/bin/python3"), 11),
        Python("shared-3.9", RIG / "debian-3.9/usr/bin/shared", 9, has_probes=True),
        Python("shared-3.13", RIG / "conda-3.13/bin/shared", 13),
    ]
}
UNSUPPORTED = _conda("3.7")


@dataclass(frozen=True)
class Source:
    """An interpreter, and the probes to trace it with."""

    python: Python
    probes: str

    def __str__(self):
        return f"{self.python.name}-{self.probes}"


EVERY_SOURCE = [Source(python, "bridge") for python in PYTHONS.values()] + [
    Source(python, "native") for python in PYTHONS.values() if python.has_probes
]


def with_libraries(source):
    """An environment in which it can import NumPy, gevent, uvloop, FastAPI and the servers."""
    folders = [RIG / f"libraries/3.{source.python.minor}", RIG / "servers"]
    path = [PROGRAMS, *(folder / "site-packages" for folder in folders)]
    return {**os.environ, "PYTHONPATH": ":".join(map(str, path)), "OPENBLAS_NUM_THREADS": "1"}


def sources(*names):
    by_name = {str(source): source for source in EVERY_SOURCE}
    return pytest.mark.parametrize("source", [by_name[name] for name in names], ids=str)


every_source = sources(*map(str, EVERY_SOURCE))
# One for each way of hooking an interpreter.
each_mechanism = sources(
    "debian-3.9-native",
    "debian-3.15-native",
    "conda-3.8-bridge",
    "conda-3.11-bridge",
    "conda-3.13-bridge",
    "conda-3.14t-bridge",
)
three_sources = sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
three_bridges = sources("conda-3.9-bridge", "conda-3.11-bridge", "conda-3.13-bridge")
four_sources = sources(
    "debian-3.9-native", "conda-3.9-bridge", "conda-3.11-bridge", "conda-3.13-bridge"
)
each_bridge = sources(*(f"conda-3.{minor}-bridge" for minor in (8, 10, 11, 12, "14t", 15)))
both_sources = sources("debian-3.9-native", "conda-3.13-bridge")
