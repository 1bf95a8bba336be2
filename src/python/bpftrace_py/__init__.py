"""Start, stop and annotate a bpftrace-py recording from inside the program.

Each function raises one audit event, which the tracer hears. Untraced, nothing comes of it. The
tracer leaves this module's own calls out of the trace, so all that runs while it records is here.
"""

from __future__ import annotations

import _thread
import functools
import itertools
import os
import sys

TYPE_CHECKING = False  # importing typing would add thousands of calls to a trace
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, SupportsFloat, TypeVar

    Kind = Literal[
        "python",
        "mark",
        "idle",
        "gil",
        "c",
        "gc",
        "import",
        "audit",
        "async",
        "values",
        "counters",
        "samples",
        "native",
        "requests",
        "memory",
    ]
    Function = TypeVar("Function", bound=Callable[..., Any])

__version__ = "0.1.0"  # the tracer's and every package's too
__all__ = ["counter", "disable", "enable", "mark", "recording", "span", "start", "stop"]

_LONGEST_NAME = 200
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200  # in co_flags

_span_numbers = itertools.count(1)
_open_recordings = 0
_lock = _thread.RLock()  # a signal handler may take it again


def _after_fork() -> None:
    global _lock
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _tell(verb: str, name: object) -> None:
    # An event's name can hold no NUL and no surrogate.
    text = str(name)[:_LONGEST_NAME].replace("\0", "\ufffd").encode(errors="replace").decode()
    sys.audit(f"bpftrace_py.{verb} {text}")


# The bridge watches these two, and reads their arguments.
def _begin_request(name: str) -> None:
    pass


def _end_request(error: BaseException | None) -> None:
    pass


def start(*, all_processes: bool = False) -> None:
    """Record this process from its next call. Run the tracer with --start-stopped.

    With all_processes, also record the capture's other processes, such as running workers.
    """
    sys.audit("bpftrace_py.start all" if all_processes else "bpftrace_py.start")


def stop(*, all_processes: bool = False) -> None:
    """Stop recording this process, or every process of the capture."""
    sys.audit("bpftrace_py.stop all" if all_processes else "bpftrace_py.stop")


def mark(name: str) -> None:
    """Put a named instant on this thread's track."""
    _tell("mark", name)


def counter(name: str, value: SupportsFloat) -> None:
    """Set the value of this process's counter track of that name."""
    _tell(f"counter {float(value)!r}", name)


def enable(*kinds: Kind) -> None:
    """Record these kinds of event again in this process."""
    for kind in kinds:
        _tell("enable", kind)


def disable(*kinds: Kind) -> None:
    """Leave these kinds of event out in this process. "mark" covers spans and counter() too."""
    for kind in kinds:
        _tell("disable", kind)


class _Block:
    """A context manager that is also a decorator."""

    def __init__(self) -> None:
        self._tokens: list[int] = []

    def _begin(self) -> int:
        raise NotImplementedError

    def _end(self, token: int) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        self._tokens.append(self._begin())

    def __exit__(self, *_: object) -> None:
        self._end(self._tokens.pop())

    def __call__(self, function: Function) -> Function:
        """Cover each call; for a coroutine or a generator, from its first step to its last."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            token = self._begin()
            try:
                return function(*arguments, **keywords)
            finally:
                self._end(token)

        async def run(*arguments: Any, **keywords: Any) -> Any:
            token = self._begin()
            try:
                return await function(*arguments, **keywords)
            finally:
                self._end(token)

        def iterate(*arguments: Any, **keywords: Any) -> Any:
            token = self._begin()
            try:
                return (yield from function(*arguments, **keywords))
            finally:
                self._end(token)

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        if flags & _ASYNC_GENERATOR:
            raise TypeError("an async generator can't be decorated; use a with block inside it")
        wrapper: Any = run if flags & _COROUTINE else iterate if flags & _GENERATOR else call
        functools.update_wrapper(wrapper, function)
        wrapped: Function = wrapper
        return wrapped


class recording(_Block):  # noqa: N801
    """Record this process during `with recording():`, or each call under `@recording()`.

    Blocks may nest and overlap, in any threads: the recording stops as the last of them ends.
    """

    def _begin(self) -> int:
        global _open_recordings
        with _lock:
            _open_recordings += 1
            start()
        return 0

    def _end(self, token: int) -> None:
        global _open_recordings
        with _lock:
            _open_recordings -= 1
            if not _open_recordings:
                stop()


class span(_Block):  # noqa: N801
    """A named slice on the process's `spans` track: `with span("load"):` or `@span("load")`.

    With `request`, it is a request instead, for --slow and `report --requests`.
    """

    def __init__(self, name: str, *, request: bool = False) -> None:
        super().__init__()
        self._name = name
        self._is_request = request

    def _begin(self) -> int:
        if self._is_request:
            _begin_request(str(self._name))
            return id(sys.exc_info()[1])  # one that is being handled already isn't its failure
        number = next(_span_numbers)
        _tell(f"begin {number}", self._name)
        return number

    def _end(self, token: int) -> None:
        if self._is_request:
            error = sys.exc_info()[1]
            _end_request(error if id(error) != token else None)
        else:
            sys.audit(f"bpftrace_py.end {token}")


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext bpftrace_py`, which adds the cell magic `%%bpftrace`."""
    from ._magic import trace_cell

    shell.register_magic_function(functools.partial(trace_cell, shell), "cell", "bpftrace")
