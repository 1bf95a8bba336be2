"""Run by `make soak`, which sets the counts."""

import math
import os

import pytest
from conftest import folder  # noqa: F401
from soaking import PLANS, attach_repeatedly, kill_repeatedly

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
