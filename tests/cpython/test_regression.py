"""CPython's own regression tests end the same way traced as untraced, and leave a balanced trace."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import command_line, run
from perfetto import calls_of, outline, read_slices
from rig import PROGRAMS, RIG, TRACER, sources

MODULES = """asyncio multiprocessing_fork signal subprocess threading generators coroutines asyncgen
    exceptions gc sys os"""
TRIES = 3
# CPython prints no table of pymalloc's pools while anything, tracemalloc too, wraps its allocator.
CHANGED_BY_MEMORY = {
    (source, "sys"): ["test.test_sys.SysModuleTest.test_debugmallocstats"]
    for source in ["system-bridge", "debian-3.13-bridge"]
}


def outcomes_of(source, module, tests, traced):
    words = [
        source.python.path,
        PROGRAMS / "regression.py",
        Path("out.json").resolve(),
        f"test_{module}",
        *tests,
    ]
    if traced:
        flags = ["--probes", source.probes, "--max-size=none", "--ring-size=256MiB"]
        flags += ["--events=+samples" + ",+memory,+requests" * (source.probes == "bridge")]
        words = command_line(words, *flags)
    stub = run([source.python.path, "-c", "import test; print(*test.__path__)"]).stdout.strip()
    setup = f'mount --bind {RIG}/suites/3.{source.python.minor}/test {stub}; ip link set lo up; env --default-signal "$@"; exit'
    # Some tests signal their whole process group, or look up names on the network.
    words = [
        *["unshare", "--pid", "--net", "--fork", "--mount-proc", "--kill-child", "sh", "-c"],
        setup,
        "sh",
        *words,
    ]
    with open("log", "w") as log:
        subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=1200,
            start_new_session=True,
        )
    assert Path("out.json").exists(), Path("log").read_text(errors="replace")[-3000:]
    found = json.loads(Path("out.json").read_text())
    Path("out.json").unlink()
    return found["pid"], found["outcomes"]


def check_balance(pid):
    summary = json.loads(Path("summary.json").read_text())
    assert (summary["lost_events"], summary["lost_records"], summary["unnamed_calls"]) == (0, 0, 0)
    marks = "module==regression, func==main or func==one or func==done"
    run(
        [
            TRACER,
            "convert",
            "t.pftrace",
            "--pid",
            pid,
            "-f",
            marks,
            "--events=python",
            "-o",
            "marks.pftrace",
        ]
    )
    found = outline(calls_of(read_slices("marks.pftrace")))
    assert re.fullmatch(r"main\n(  one\n  done\n)+", found), found.partition("\none")[0].count(
        "one"
    )
    return summary["calls"]


@sources(
    "debian-3.9-native",
    "debian-3.9-bridge",
    "system-bridge",
    "debian-3.13-bridge",
    "conda-3.14t-bridge",
)
@pytest.mark.parametrize("module", MODULES.split())
def test_module(source, module):
    _, plain = outcomes_of(source, module, [], traced=False)
    pid, traced = outcomes_of(source, module, [], traced=True)
    log = Path("log").read_text(errors="replace")
    calls = check_balance(pid)

    # Some depend on timing, traced or not.
    differing = sorted(test for test in plain | traced if plain.get(test) != traced.get(test))
    retried = list(differing)
    for _ in range(TRIES if differing else 0):
        again = [outcomes_of(source, module, differing, way)[1] for way in (False, True)]
        differing = [test for test in differing if again[0].get(test, 0) != again[1].get(test, 1)]
        if not differing:
            break
    print(
        f"{source} {module}: {dict(Counter(traced.values()))}, {calls:,} calls; retried {retried}"
    )
    assert Counter(plain.values())["ok"] > len(plain) / 2
    assert differing == CHANGED_BY_MEMORY.get((str(source), module), []), log[-6000:]
