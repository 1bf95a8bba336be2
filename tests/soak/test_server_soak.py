"""SOAK_ATTACHES captures in all, of a server on each of these Pythons."""

import math
import os

import pytest
from rig import PYTHONS
from server_soaking import attach_under_load

NAMES = ["debian-3.9", "conda-3.11", "conda-3.12", "conda-3.13", "conda-3.14t", "debian-3.15"]


@pytest.mark.parametrize("name", NAMES)
def test_a_server_is_unharmed(name):
    cycles = math.ceil(int(os.environ["SOAK_ATTACHES"]) / len(NAMES))
    attach_under_load(PYTHONS[name], cycles, int.from_bytes(os.urandom(4)))
