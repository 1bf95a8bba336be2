"""Reads samples, through Perfetto and through report."""

import os
import re
from collections import Counter

import pytest
from harness import trace_command
from perfetto import query
from reading import report
from rig import PYTHONS, RIG

every_python = pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS)


def pythons(*names):
    return pytest.mark.parametrize("python", [PYTHONS[name] for name in names], ids=names)


def with_numpy(python):
    version = f"3.{python.minor}" + "t" * python.name.endswith("t")
    return {**os.environ, "PYTHONPATH": str(RIG / "numpy" / version), "OPENBLAS_NUM_THREADS": "1"}


def sample(python, *arguments, flags=(), **options):
    result = trace_command(
        [python.path, *arguments], "--probes=sample", "--rate=1000", *flags, **options
    )
    assert {process["probes"] for process in result.summary["processes"]} == {"sample"}
    assert result.summary["calls"] == result.summary["lost_samples"] == 0
    return result


def marked_lines(path):
    """The number of each line, by the word in its comment."""
    found = (re.search(r"  # (\w+)", line) for line in path.read_text().splitlines())
    return {match[1]: number for number, match in enumerate(found, 1) if match}


def lines_of(trace, path, *flags):
    rows = report("--by=line", *flags, trace)["rows"]
    return {row["line"]: row for row in rows if row.get("file") == str(path)}


def plain(title):
    name = title.rpartition(" (")[0] or title
    return name if "::" in name else name.rpartition(".")[2]


def stacks(trace):
    """How many samples on the CPU have each stack, outermost first, as Perfetto reads them."""
    sites, samples = query(
        trace,
        """select c.id, c.parent_id, f.name
        from stack_profile_callsite c join stack_profile_frame f on f.id = c.frame_id""",
        "select callsite_id, count(*) as count from perf_sample group by 1",
    )
    paths = {None: ()}
    for site in sorted(sites, key=lambda site: site["id"]):
        paths[site["id"]] = (*paths[site["parent_id"]], plain(site["name"]))
    counts = Counter()
    for row in samples:
        counts[paths[row["callsite_id"]]] += row["count"]
    return counts


def nodes(tree, above=()):
    """Each node of report's tree, by its path of plain names."""
    for node in tree:
        path = (*above, node["name"].rpartition(".")[2])
        yield path, node
        yield from nodes(node["children"], path)
