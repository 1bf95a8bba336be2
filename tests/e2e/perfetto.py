"""Traces, as Perfetto's own trace processor reads them."""

import functools
import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from types import SimpleNamespace

from rig import RIG, ROOT

SLICES = """
    select s.name, s.category, s.depth, s.ts, s.dur, p.pid, t.tid, t.utid,
        extract_arg(s.arg_set_id, 'source.file_name') as file,
        extract_arg(s.arg_set_id, 'source.line_number') as line,
        extract_arg(s.arg_set_id, 'debug.cut') as cut
    from slice s
    left join thread_track k on k.id = s.track_id
    left join thread t using (utid)
    left join process_track l on l.id = s.track_id
    left join process p on p.upid = coalesce(t.upid, l.upid)
    order by s.ts, s.depth"""

AUX_CATEGORIES = ("c", "idle", "gil", "gc", "import", "audit", "task")
OTHER_CATEGORIES = ("mark", "gap", "sample", "request", "operation", "serving")
IS_CALL = "category in ('user', 'library', 'stdlib', 'core')"

TOO_DEEP_FOR_V47 = "select 1 from slice where depth >= 254 limit 1"

# The reader forgives much, so every one of its counters must be zero.
FAULTS = f"""
    select name || ' = ' || value as fault from stats
        where value != 0 and name != 'clock_sync_cache_miss' and name not glob '*_duration_ns'
    union all select 'unended or unnamed slice ' || id from slice
        where dur <= 0 and (dur < 0 or {IS_CALL} or category in ('c', 'idle', 'gil', 'gc', 'import', 'gap', 'lost'))
        or name is null
    union all select 'slice without a thread ' || id from slice
        where track_id not in (select id from thread_track)
        and ({IS_CALL} or category in ('c', 'idle', 'gil', 'gc', 'import', 'audit', 'lost')
            or track_id not in (select id from process_track))
    limit 10"""


@functools.cache
def _processor(release):
    environment = {**os.environ, "PERFETTO_UI_DIR": str(RIG / release / "ui")}
    return subprocess.Popen(
        [ROOT / "tools/trace-sql"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
    )


def ask_reader(release, path, *statements):
    processor = _processor(release)
    print(json.dumps([os.path.abspath(path), *statements]), file=processor.stdin, flush=True)
    lines = [processor.stdout.readline() for _ in statements]
    if not all(lines):
        _processor.cache_clear()
        raise AssertionError(f"Perfetto could not read {path}")
    return list(map(json.loads, lines))


def query(path, *statements, unended=False):
    """Checks that the trace is sound, and returns the rows of each statement."""
    checks = FAULTS.replace("dur <= 0", "dur = 0") if unended else FAULTS
    too_deep, faults, *results = ask_reader("perfetto", path, TOO_DEEP_FOR_V47, checks, *statements)
    if too_deep:
        faults, *results = ask_reader("reader", path, checks, *statements)
    assert faults == []
    return results


@dataclass(frozen=True)
class Slice:
    name: str
    category: str
    depth: int
    ts: int
    dur: int
    pid: int
    tid: int
    utid: int
    file: str
    line: int
    cut: str

    @property
    def qualname(self):
        return self.name.rpartition(" (")[0]

    @property
    def function(self):
        """The plain name, without the line that a lambda or a comprehension has."""
        return re.sub(r"(?<=>):\d+$", "", self.qualname.rpartition(".")[2])

    @property
    def module(self):
        return self.name.rpartition(" (")[2][:-1]


def read_slices(path):
    return [Slice(**row) for row in query(path, SLICES)[0]]


THREAD_SLICES = """
    select s.id, s.name, s.category, s.ts, s.dur, p.name as parent, k.utid
    from slice s join thread_track k on k.id = s.track_id left join slice p on p.id = s.parent_id
    order by s.ts, s.depth"""
ARGUMENT_ROWS = """
    select s.id, substr(a.key, 7) as key, coalesce(a.string_value, a.int_value) as value
    from slice s join args a using (arg_set_id) where a.key glob 'debug.*'"""


def read_details(path):
    """The slices on threads, with their parents' names and their arguments."""
    rows, arguments = query(path, THREAD_SLICES, ARGUMENT_ROWS)
    slices = {row["id"]: SimpleNamespace(**row, arguments={}) for row in rows}
    for row in arguments:
        if row["id"] in slices:
            slices[row["id"]].arguments[row["key"]] = row["value"]
    return list(slices.values())


def full_outline(slices, *categories):
    """As outline(), with the slices of these categories by their whole names."""
    lines, levels = [], []
    for s in slices:
        shown = s.category not in AUX_CATEGORIES or s.category in categories
        levels[s.depth :] = [shown]
        if shown:
            name = s.name if s.category in AUX_CATEGORIES else s.function
            lines.append("  " * (sum(levels) - 1) + name + "\n")
    return "".join(lines)


def calls_of(slices):
    """The Python calls, at the depths that they have among themselves."""
    calls, levels = [], defaultdict(list)
    for s in slices:
        hidden = levels[s.utid]
        hidden[s.depth :] = [s.category in AUX_CATEGORIES]
        if s.category not in (*AUX_CATEGORIES, *OTHER_CATEGORIES):
            calls.append(replace(s, depth=s.depth - sum(hidden)))
    return calls


def outline(slices):
    """An indented tree of plain names, with cut edges marked."""
    return "".join(
        "  " * s.depth + s.function + (f" [cut {s.cut}]" if s.cut else "") + "\n" for s in slices
    )


def group(slices, field):
    groups = defaultdict(list)
    for s in slices:
        groups[getattr(s, field)].append(s)
    return groups


def outlines(slices):
    """How many threads have each tree."""
    return Counter(map(outline, group(slices, "utid").values()))
