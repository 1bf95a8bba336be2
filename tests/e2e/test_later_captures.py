"""A process that has the bridge already maps each later capture's port by itself."""

import os
import resource

import pytest
from attaching import Capture, answering, ask, attach, runs_lines
from harness import call_number, run, write
from perfetto import outline
from rig import PYTHONS, TRACER

BRIDGED = PYTHONS["conda-3.13"].path


def descriptors(process):
    return sorted(os.listdir(f"/proc/{process.pid}/fd"))


def check_a_capture(process, request="call 2"):
    with attach("--pid", process.pid, "-f", "func==leaf") as capture:
        ask(process, request)
        assert outline(capture.stop().slices) == "leaf\n" * 2


def leaves_with_a_killed_keeper(process, call, step):
    """The descriptors that the process has gained, once it runs again."""
    before = descriptors(process)
    strace = ["strace", "-fqqo", "/dev/null", "-e", f"trace={call}"]
    strace += ["-e", f"inject={call}:signal=KILL:when={step}"]
    with Capture("--pid", process.pid, "-f", "func==leaf", prefix=strace) as capture:
        assert "helper process" in capture.wait(1).stderr
    assert ask(process, "call 1") == "done"
    return set(descriptors(process)) - set(before)


@pytest.mark.parametrize(
    ("call", "steps"), [("pidfd_getfd", [1]), ("ptrace", range(8, 45, 4))], ids=["send", "ptrace"]
)
def test_a_killed_keeper_leaves_no_descriptor(call, steps):
    with answering(BRIDGED) as process:
        check_a_capture(process)
        left = {step: leaves_with_a_killed_keeper(process, call, step) for step in steps}
        assert left == {step: set() for step in steps}
        check_a_capture(process)


def test_it_needs_two_free_descriptors():
    with answering(BRIDGED) as process:
        check_a_capture(process)
        used = descriptors(process)
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (len(used) + 1, 100))
        message = run([TRACER, "--pid", process.pid], 1).message()
        assert "it has fewer than two free file descriptors" in message
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (len(used) + 2, 100))
        check_a_capture(process)
        assert descriptors(process) == used


SANDBOX = """
    import ctypes, struct

    def leaf():
        pass

    def forbid(number, fd):
        LOAD, JUMP_IF_EQUAL, RETURN, KILL, ALLOW = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
        steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 3, number)]
        steps += [(LOAD, 0, 0, 16), (JUMP_IF_EQUAL, 0, 1, fd)]
        steps += [(RETURN, 0, 0, KILL), (RETURN, 0, 0, ALLOW)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert ctypes.CDLL(None).prctl(22, ctypes.c_long(2), program) == 0
    """


def test_a_seccomp_filter_that_forbids_a_call_only_on_our_descriptor():
    write("sandbox.py", SANDBOX)
    with answering(BRIDGED, script=write("x.py", runs_lines("sandbox"))) as process:
        check_a_capture(process, "leaf(); leaf()")
        used = descriptors(process)
        assert ask(process, f"forbid({call_number('recvmsg')}, {len(used) + 1})") == "done"
        message = run([TRACER, "--pid", process.pid], 1).message()
        assert "the bridge couldn't be mapped into it: Operation not permitted" in message
        assert ask(process, "leaf()") == "done"
        assert descriptors(process) == used
