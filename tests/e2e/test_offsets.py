"""The tracer's offsets, against each interpreter's own headers."""

import pytest
from harness import run
from rig import CONDA, PROGRAMS, RIG, ROOT


def nonzero(words):
    return {line for line in run(words).stdout.splitlines() if not line.endswith(" 0")}


@pytest.mark.parametrize("version", CONDA)
def test_offsets(version):
    prefix = RIG / f"conda-{version}"
    headers = prefix / f"include/python{version}"
    run(
        [
            "gcc",
            "-w",
            f"-I{headers}",
            f"-I{headers}/internal",
            PROGRAMS / "offsets.c",
            "-o",
            "offsets",
        ]
    )

    expected = nonzero(["./offsets"])
    assert expected
    assert nonzero([ROOT / "build/unit/layout_of", prefix / "bin/python"]) == expected
