"""The always-on rules and a sender, for SOAK_MINUTES, as workers are recycled, the store fails and the disk fills."""

import itertools
import os
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

from attaching import descendants, kill, status, target
from checked_load import Load, check_reply, checked_server, state_of
from harness import run, wait_until
from hosts import Host
from requesting import trace_id
from rig import PYTHONS, TRACER
from stores import ClickHouse

RULES = """
    [rule always]
    all = yes
    probes = sample

    [rule requests]
    command = *gunicorn*
    slow = 500ms
    filter = origin==user
    """
# What is recorded reaches the file within this time, so a full disk can take no more of the past.
UNWRITTEN_SECONDS = 2
FIRST_SLOW = 10**9 + 1


class Soak:
    def __init__(self, stack):
        self.host, self.store = Host(stack), ClickHouse(stack).start()
        self.host.spool.mkdir(parents=True)
        # In the host's own mount namespace, which the daemon and the sender share.
        run([*self.host.inside, "mount", "-t", "tmpfs", "-osize=64M", "spool", self.host.spool])
        run([*self.host.inside, "mkdir", self.host.spool / ".sent"])
        self.host.configure(RULES, "spool-size = 16MB")
        self.host.start()
        words = [TRACER, "export", "--follow", self.host.spool, "--clickhouse", self.store.url]
        logging = ["sh", "-c", 'exec "$@" 2>sender.log', "sh"]
        self.sender = stack.enter_context(target([*self.host.inside, *logging, *words]))
        server = checked_server(
            PYTHONS["conda-3.13"], self.host.inside, "--workers=2 --max-requests=500"
        )
        _, self.port = stack.enter_context(server)
        self.wait_until_recording()
        self.load = stack.enter_context(Load(self.port, clients=2, pause=0.05))
        self.numbers, self.slow, self.outages = itertools.count(FIRST_SLOW), {}, []
        self.workers, self.use = set(), []

    def wait_until_recording(self):
        """Each rule has the master and both workers."""
        state_of(self.port)
        for rule in "always", "requests":
            self.host.wait_for_processes(rule, 3)

    def serve(self, seconds):
        end = time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            check_reply(self.port, "slow", number := next(self.numbers))
            self.slow[number] = start, time.monotonic()
            self.workers.add(state_of(self.port)["pid"])
            self.load.check()
            time.sleep(1)

    def lose_the_store(self):
        kill(self.store.process.pid)
        self.serve(70)
        self.store.start()

    def fill_the_disk(self):
        filler, start = self.host.spool / ".filler", time.monotonic()
        errors = self.host.rule("requests")["write_errors"]
        fill = [*self.host.inside, "sh", "-c", 'cat /dev/zero >>"$0"', filler]
        # The daemon makes room by deleting traces, and a file's last page may have some left.
        while time.monotonic() < start + 20 or self.host.rule("requests")["write_errors"] == errors:
            assert time.monotonic() < start + 120
            subprocess.run(fill, capture_output=True)
            self.serve(1)
        run([*self.host.inside, "rm", filler])
        self.wait_until_recording()
        self.outages.append((start - UNWRITTEN_SECONDS, time.monotonic()))

    def measure(self):
        """Anonymous kilobytes and descriptors, of the daemon's own process, the rules' and the sender."""
        groups = [self.host.pid], descendants(self.host.pid), descendants(self.sender.pid)
        self.use.append(
            [sum(int(status(pid)["RssAnon"].split()[0]) for pid in pids) for pids in groups]
            + [sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids) for pids in groups]
        )

    def stored(self):
        rows = self.store.rows(
            """SELECT trace_id FROM bpftrace_py.requests WHERE NOT unfinished AND request LIKE '%slow%'
            AND attempt GLOBAL IN (SELECT min(attempt) FROM bpftrace_py.chunks GROUP BY chunk)"""
        )
        return Counter(int(row["trace_id"], 16) for row in rows)


def test_every_slow_request_is_accounted_for(stack):
    soak, end = Soak(stack), time.monotonic() + 60 * float(os.environ["SOAK_MINUTES"])
    # A full disk replaces the rules' processes, so the second half has none: a leak must show.
    for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        if number % 3 == 0 and time.monotonic() < end - 30 * float(os.environ["SOAK_MINUTES"]):
            soak.fill_the_disk()
        soak.serve(30)
        soak.lose_the_store()
        soak.serve(80)
        soak.measure()
    soak.serve(1)
    time.sleep(UNWRITTEN_SECONDS)
    soak.host.ctl("dump")
    wait_until(lambda: max(soak.slow) in soak.stored(), pause=1)

    stored, final = soak.stored(), soak.host.status()
    missing = [number for number in soak.slow if number not in stored]
    print(
        f"{len(soak.slow):,} slow requests; {len(missing)} fell in {len(soak.outages)} full disks"
    )
    print(f"{soak.load.replies:,} other replies, from {len(soak.workers)} workers")
    print("kB and descriptors of the daemon, the rules and the sender:", *soak.use, sep="\n")
    assert set(stored.values()) == {1} and stored.keys() <= soak.slow.keys()
    for number in missing:
        start, end = soak.slow[number]
        assert any(first < end and start < last for first, last in soak.outages), trace_id(number)
    assert len(re.findall("rule requests.*No space left", soak.host.log())) >= len(soak.outages)
    assert final["dropped_files"] == 0 and {rule["lost_events"] for rule in final["rules"]} == {0}
    assert soak.sender.poll() is None, Path("sender.log").read_text()
    assert len(soak.workers) > 2

    quarter = max(len(soak.use) // 4, 1)
    for column in zip(*soak.use, strict=True):
        # The sender's goes up and down by a third, so a median could land on either level.
        early, late = max(column[-2 * quarter : -quarter]), max(column[-quarter:])
        assert late <= early * 1.1
