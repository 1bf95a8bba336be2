"""A few turns of what `make soak` does at length."""

import pytest
from rig import sources
from server_soaking import attach_under_load
from soaking import PLANS, attach_repeatedly, kill_repeatedly


@pytest.mark.parametrize("name", PLANS)
def test_cycles(name):
    attach_repeatedly(name, 3 * len(PLANS[name]))


@sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
def test_kills(source):
    kill_repeatedly(source.python.name, source.probes, 6)


@sources("debian-3.9-native", "conda-3.11-bridge", "conda-3.13-bridge")
def test_a_server_under_load(source):
    attach_under_load(source.python, 12, seed=1)
