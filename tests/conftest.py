import contextlib
import os
import shutil
import signal
import tempfile
import zlib
from collections import defaultdict

import pytest

pytest.register_assert_rewrite(
    "attaching",
    "backends",
    "checked_load",
    "containers",
    "fleets",
    "harness",
    "hosts",
    "interrupting",
    "perfetto",
    "reading",
    "requesting",
    "sampling",
    "scaling",
    "scenes",
    "server_soaking",
    "soaking",
    "stores",
)


# Under nohup, or in a script's background job, every program that we start would ignore these.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


# The parameters that choose an interpreter, and the sources that differ most from each other.
INTERPRETERS = {"source", "python", "version"}
USUAL_SOURCES = {"debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs each case on one interpreter, and `make test-matrix` on the others.

    The case's name picks the interpreter, so that each of the usual ones gets a share.
    """
    cases = defaultdict(list)
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        others = [str(value) for name, value in parameters.items() if name not in INTERPRETERS]
        if INTERPRETERS & parameters.keys():
            cases[item.path.name, item.originalname, *others].append(item)
    turns = defaultdict(int)
    for (_, name, *_), same in cases.items():
        usual = [item for item in same if str(item.callspec.params.get("source")) in USUAL_SOURCES]
        choices = usual or same
        turns[name] += 1
        chosen = choices[(zlib.crc32(name.encode()) + turns[name]) % len(choices)]
        for item in same:
            if item is not chosen:
                item.add_marker("matrix")


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Each test runs in an empty folder, which unlike pytest's own any user can reach."""
    assert os.geteuid() == 0, "these tests load BPF programs; run them with `make test`"
    path = tempfile.mkdtemp(prefix="bpftrace-py-test-")
    os.chmod(path, 0o755)
    monkeypatch.chdir(path)
    # Else the commands would run as whoever called sudo.
    for name in [
        name for name in os.environ if name.startswith(("SUDO_", "PYTHON", "OTEL_", "CLICKHOUSE_"))
    ]:
        monkeypatch.delenv(name)
    # Nor may anyone's config file be read.
    for name in "HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS":
        monkeypatch.setenv(name, f"{path}/{name.lower()}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield path
    shutil.rmtree(path)


@pytest.fixture
def stack(folder):
    with contextlib.ExitStack() as stack:
        yield stack
