"""Runs the daemon, always in a pid namespace of its own."""

import json
import os
import signal
import subprocess
from pathlib import Path

from attaching import answering, namespace, target, within
from harness import TIMEOUT, children, run, tree, wait_until, write
from rig import TRACER


class Host:
    """A namespace, and a folder for its daemon's files."""

    def __init__(self, stack, name="alpha"):
        self.stack, self.name, self.folder = stack, name, Path(name).resolve()
        self.inside = within(stack.enter_context(namespace()))
        self.spool, self.socket = self.folder / "spool", self.folder / "control"

    def configure(self, rules="", settings=""):
        write(
            self.folder / "etc/daemon.ini",
            f"[daemon]\nspool = {self.spool}\nsocket = {self.socket}\nhost = {self.name}\n{settings}",
        )
        write(self.folder / "etc/conf.d/rules.ini", tree(rules))

    def start(self, prefix=()):
        words = [TRACER, "daemon", "--config", self.folder / "etc"]
        script = f'exec "$@" 2>>{self.folder}/log'
        self.daemon = self.stack.enter_context(
            target([*self.inside, *prefix, "sh", "-c", script, "sh", *words])
        )
        wait_until(lambda: self.daemon.poll() is not None or self._is_ready())
        assert self.daemon.poll() is None, self.log()
        (self.pid,) = children(self.daemon.pid)

    def _is_ready(self):
        answer = subprocess.run([TRACER, "ctl", "--socket", self.socket], capture_output=True)
        return not answer.returncode and b"starting" not in answer.stdout

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        assert self.daemon.wait(TIMEOUT) == 0, self.log()

    def ctl(self, *words, **options):
        return run([TRACER, "ctl", "--socket", self.socket, *words], **options)

    def status(self):
        return json.loads(self.ctl("status", "--json").stdout)

    def rule(self, name):
        return next(rule for rule in self.status()["rules"] if rule["name"] == name)

    def python(self, path, *prefix, **options):
        return self.stack.enter_context(answering(path, [*self.inside, *prefix], **options))

    def wait_for_processes(self, rule, count):
        wait_until(lambda: self.rule(rule)["processes"] == count)

    def traces(self):
        return sorted(self.spool.glob("*.pftrace"))

    def metrics(self):
        lines = (self.folder / "bpftrace-py.prom").read_text().splitlines()
        pairs = (line.rsplit(maxsplit=1) for line in lines if line[0] != "#")
        return {name.removeprefix("bpftrace_py_"): float(value) for name, value in pairs}

    def log(self):
        return (self.folder / "log").read_text()


def index_of(trace):
    return json.loads(Path(f"{trace}.index.json").read_text())
