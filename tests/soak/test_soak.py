"""Run by `make soak`, which sets the counts."""

import math
import os

import pytest
from conftest import folder  # noqa: F401
from soaking import PLANS, attach_repeatedly, govern, kill_repeatedly, switch_repeatedly

CASES = [(name, probes) for name, plan in PLANS.items() for probes in plan]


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
def test_windows(name):
    assert switch_repeatedly(name, int(os.environ["SOAK_CYCLES"]) // 10) > 0


@pytest.mark.parametrize(("name", "probes"), CASES)
def test_overhead(name, probes):
    assert govern(name, probes, int(os.environ["SOAK_CYCLES"]) / 30) > 0
