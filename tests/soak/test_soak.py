"""Run by `make soak`, which sets the counts."""

import math
import os

import pytest
from interrupting import ASLEEP, NEVER_ASLEEP, check_cases, check_killed_keeper
from rig import PYTHONS
from soaking import PLANS, attach_repeatedly, govern, kill_repeatedly, switch_repeatedly

CASES = [(name, probes) for name, plan in PLANS.items() for probes in plan]
# A group's calls all return at once, and each process is held for only half a second.
GROUPS = [ASLEEP[0::3], ASLEEP[1::3], ASLEEP[2::3], NEVER_ASLEEP]


@pytest.mark.parametrize("name", PLANS)
def test_cycles(name):
    attach_repeatedly(name, int(os.environ["SOAK_CYCLES"]))


@pytest.mark.parametrize(("name", "probes"), CASES)
def test_kills(name, probes):
    kills = math.ceil(int(os.environ["SOAK_KILLS"]) / len(CASES))
    hits = kill_repeatedly(name, probes, kills)
    if probes == "native":
        assert hits == 0
    else:
        assert hits >= kills // 20, "too few kills came while the keeper was inside to prove much"


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("calls", GROUPS, ids=lambda calls: calls[0])
def test_every_kind_of_blocking_call(name, calls):
    check_cases(PYTHONS[name], calls)


@pytest.mark.parametrize("first", range(1, 57, 4))
@pytest.mark.parametrize("call", ["pipe_write", "poll_timeout", "epoll_wait", "selector_timeout"])
def test_kills_at_each_step_of_the_pause(call, first):
    check_killed_keeper(PYTHONS["conda-3.13"], call, range(first, first + 4))


@pytest.mark.parametrize("name", PLANS)
def test_windows(name):
    assert switch_repeatedly(name, int(os.environ["SOAK_CYCLES"]) // 10) > 0


@pytest.mark.parametrize(("name", "probes"), CASES)
def test_overhead(name, probes):
    assert govern(name, probes, int(os.environ["SOAK_CYCLES"]) / 30) > 0
