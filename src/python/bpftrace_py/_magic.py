"""The cell magic `%%bpftrace [CAPTURE OPTIONS] [-- REPORT OPTIONS]`."""

from __future__ import annotations

import ast
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from types import CodeType
from typing import Any

from . import recording

# A kernel's PATH often lacks its own environment, where the wheel puts the tracer.
_TRACER = shutil.which("bpftrace-py", path=sysconfig.get_path("scripts")) or "bpftrace-py"
_OUTPUT = "cell.pftrace"
# Of the files that are made up, only plain IPython's cells are the user's.
_USUAL_OPTIONS = [
    "--filter=origin==user, (file!=<*> or file==<ipython-input-*)",
    "--events=+samples",
]
_READY = "ready to record"


def _split(line: str) -> tuple[list[str], list[str]]:
    words = [*shlex.split(line), "--"]
    middle = words.index("--")
    return words[:middle] or _USUAL_OPTIONS, words[middle + 1 : -1]


def _start(options: list[str]) -> subprocess.Popen[str]:
    usage_error = sys.modules["IPython.core.error"].UsageError
    words = [_TRACER, f"--pid={os.getpid()}", "--start-stopped", "-o", _OUTPUT, *options]
    try:
        # In a session of its own, so that interrupting the kernel ends only the cell.
        tracer = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise usage_error(f"{_TRACER} isn't on the kernel's PATH. Install it there") from None
    assert tracer.stderr
    said = ""
    while _READY not in said:
        line = tracer.stderr.readline()
        if not line:
            tracer.communicate()
            raise usage_error(said.strip())
        said += line
    return tracer


def _compile(shell: Any, cell: str) -> tuple[CodeType, CodeType]:
    """Its statements, and the last if that is an expression, under the running cell's number."""
    source = shell.transform_cell(cell)
    number = getattr(shell.displayhook.exec_result, "execution_count", None) or 0
    file = shell.compile.cache(source, number, raw_code=cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, file))
    has_value = tree.body and isinstance(tree.body[-1], ast.Expr)
    value = ast.Expression(tree.body.pop().value) if has_value else ast.parse("None", mode="eval")
    return shell.compile(tree, file, "exec"), shell.compile(value, file, "eval")


def _finish(tracer: subprocess.Popen[str], options: list[str]) -> None:
    tracer.send_signal(signal.SIGINT)
    for message in tracer.communicate()[1].splitlines():
        if tracer.returncode or "warning:" in message:
            print(message, file=sys.stderr)
    words = [_TRACER, "report", *options, _OUTPUT]
    report = subprocess.run(words, capture_output=True, text=True, check=False)
    print(report.stdout, end="")
    print(report.stderr, end="", file=sys.stderr)


def trace_cell(shell: Any, line: str, cell: str) -> object:
    """Trace a cell into cell.pftrace, and show its report.

    %%bpftrace [CAPTURE OPTIONS] [-- REPORT OPTIONS]
    """
    capture_options, report_options = _split(line)
    statements, value = _compile(shell, cell)
    tracer = _start(capture_options)
    try:
        with recording():
            exec(statements, shell.user_ns)
            return eval(value, shell.user_ns)
    finally:
        _finish(tracer, report_options)
