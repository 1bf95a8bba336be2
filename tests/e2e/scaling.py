"""Programs that do very much of one thing."""

import json
from pathlib import Path

from attaching import answer
from harness import children, finish, recorder_of, run, start, stat_fields, wait_until, write
from perfetto import query
from rig import TRACER

CAPPED = ["prlimit", f"--as={2 << 30}", "--cpu=60"]
PRELUDE = """
import os, sys, threading
def leaf(): pass
count = int(sys.argv[1])
"""
PROGRAMS = {
    "threads": """
together = threading.Barrier(count)
def work(): leaf(); together.wait(); leaf()
threads = [threading.Thread(target=work) for _ in range(count)]
for thread in threads: thread.start()
for thread in threads: thread.join()
""",
    "processes": """
for _ in range(count):
    if not os.fork(): leaf(); leaf(); os._exit(0)
    os.wait()
""",
    "functions": """
template = leaf.__code__
for number in range(count):
    name = f"leaf{number}"
    names = {"co_name": name, **({"co_qualname": name} if sys.version_info >= (3, 11) else {})}
    leaf.__code__ = template.replace(**names)
    leaf(); leaf()
""",
}
COUNTS = """
    select count(*) as calls, count(distinct s.name) as functions, count(distinct utid) as threads,
        count(distinct upid) as processes
    from slice s join thread_track k on k.id = s.track_id join thread using (utid)
    where category = 'user'"""


def capped(*words):
    return run([*CAPPED, TRACER, *words])


def capped_report(*words):
    return json.loads(capped("report", "--json", *words).stdout)


def check_many(source, what, count):
    """Returns the seconds of CPU and the peak megabytes of the recorder and the keeper together."""
    script = write("many.py", PRELUDE + PROGRAMS[what] + "print(flush=True)\ninput()\n")
    tracer = start(source, script, count, filter="module==many, func==leaf*")
    answer(tracer)
    recorder = recorder_of(tracer.pid)
    wait_until(lambda: "poll" in Path(f"/proc/{recorder}/wchan").read_text())
    ours = [recorder, *children(recorder)]
    seconds = sum(int(ticks) for pid in ours for ticks in stat_fields(pid)[11:13]) / 100
    peaks = [
        Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0] for pid in ours
    ]
    tracer.stdin.write("\n")
    result = finish(tracer)

    assert result.summary["warnings"] == {}
    expected = {"calls": 2 * count, "functions": 1, "threads": 1, "processes": 1, what: count}
    expected["threads"] = max(expected["threads"], expected["processes"])
    assert query(result.trace, COUNTS) == [[expected]]
    return seconds, sum(map(int, peaks)) * 1024 / 1e6
