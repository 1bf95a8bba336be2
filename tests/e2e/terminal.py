"""A real terminal, with a shell in it."""

import contextlib
import os
import re
import shlex
import subprocess

from harness import wait_until

PROMPT = "ready>"


class Terminal:
    def tmux(self, *words):
        words = ["tmux", "-S", os.path.abspath("tmux.socket"), "-f", "/dev/null", *words]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def press(self, key):
        self.tmux("send-keys", key)

    def type(self, line):
        self.tmux("send-keys", "-l", line if isinstance(line, str) else shlex.join(line))
        self.press("Enter")

    def expect(self, text):
        try:
            wait_until(lambda: text in self.screen())
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.screen()}") from None
        return self.screen()

    def status(self):
        self.type("echo status=$?=")
        return int(wait_until(lambda: re.findall(r"status=(\d+)=", self.screen()))[-1])


@contextlib.contextmanager
def terminal(*prefix):
    """`prefix` goes before the shell's own command line."""
    shell = [*map(str, prefix), "env", f"PS1={PROMPT} ", "HISTFILE=", "bash", "--norc"]
    opened = Terminal()
    opened.tmux("new-session", "-d", "-x", "200", "-y", "30", *shell)
    try:
        opened.expect(PROMPT)
        yield opened
    finally:
        opened.tmux("kill-server")
