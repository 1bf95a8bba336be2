"""Hosts and processes whose settings stand in the bridge's way."""

import os
import resource

import pytest
from attaching import answering, ask, attach, bridge_mappings, inner_pid, namespace, within
from harness import command_line, run
from perfetto import outline
from rig import PYTHONS, TRACER

BRIDGED = PYTHONS["conda-3.13"].path


@pytest.mark.skipif(
    not os.path.exists("/proc/sys/vm/memfd_noexec"), reason="that came in Linux 6.3"
)
def test_the_bridge_where_memfds_may_not_be_executable():
    with namespace() as first:
        # The setting belongs to the pid namespace.
        run([*within(first), "sh", "-c", "echo 2 >/proc/sys/vm/memfd_noexec"])
        words = command_line([BRIDGED, "-c", "def leaf(): pass\nleaf()"], "-f", "func==leaf")
        assert outline(run([*within(first), *words]).slices) == "leaf\n"

        with answering(BRIDGED, within(first)) as process:
            flags = ["--pid", inner_pid(process.python_pid), "-f", "func==leaf"]
            with attach(*flags, inside=first) as capture:
                ask(process, "call 2")
                assert outline(capture.stop().slices) == "leaf\n" * 2


def test_a_process_needs_two_free_descriptors():
    with answering(BRIDGED) as process:
        used = sorted(os.listdir(f"/proc/{process.pid}/fd"))

        def leave_free(count):
            resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (len(used) + count, 100))

        for count in 0, 1:
            leave_free(count)
            message = run([TRACER, "--pid", process.pid], 1).message()
            assert "it has fewer than two free file descriptors" in message
            assert bridge_mappings(process.pid) == 0
        leave_free(2)
        with attach("--pid", process.pid, "-f", "func==leaf") as capture:
            ask(process, "call 2")
            assert outline(capture.stop().slices) == "leaf\n" * 2
        assert sorted(os.listdir(f"/proc/{process.pid}/fd")) == used
