"""A container like Alpine's. It is apart from the other tests, since its Python is slow to build."""

import pytest
from harness import trace_command
from reading import report
from rig import RIG
from test_containers import check_image
from test_samples import check_sampled_image


@pytest.mark.parametrize("rootless", [False, True], ids=["root", "rootless"])
def test_musl(rootless):
    check_image(RIG / "musl", "/usr/bin/python3", "bridge", rootless)


def test_samples_and_dump():
    check_sampled_image(RIG / "musl", "/usr/bin/python3")


def test_memory():
    program = "kept = [bytes(10_000) for _ in range(4000)]"
    command = ["chroot", RIG / "musl", "/usr/bin/python3", "-c", program]
    result = trace_command(command, "--events=memory")
    assert result.summary["warnings"] == {}
    assert report(result.trace)["rows"][0]["live_bytes"] == pytest.approx(40e6, rel=0.15)
