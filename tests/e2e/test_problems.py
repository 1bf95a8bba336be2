"""Runs each recipe of docs/problems.md, and finds each line that it shows in the real output."""

import os
import re

import pytest
from attaching import target
from harness import run, wait_until, write
from notebooks import in_notebook
from reading import PYTHON, tool
from rig import RIG, ROOT, TRACER

SECTIONS = re.split(r"^## ", (ROOT / "docs/problems.md").read_text(), flags=re.MULTILINE)[1:]
RECIPES = dict(section.split("\n", 1) for section in SECTIONS)
del RECIPES["A slow request"]  # test_request_views.py runs it
# Else it would listen on every address.
TORCHRUN = f"""#!/bin/sh
    GLOO_SOCKET_IFNAME=lo exec {RIG}/torch/bin/python -m torch.distributed.run --rdzv-backend=c10d \\
        --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 "$@"
    """
# Amounts, ids, folders and counts that differ from run to run.
VARYING = r" *[+-]?[\d.]+ ([num]?s|bytes|[kMG]B)\b|(?<=pid )\d+|(?<=thread )\d+|/\S+/|3\.13\.\d+"
COUNTS = r"\d+(?= (more|import|outlier))|outliers?|; waits: .*"


def comparable(text):
    return re.sub(f"{VARYING}|{COUNTS}", "", text).splitlines()


def output_of(title, program, commands):
    if "notebook" in title:
        return in_notebook("%load_ext bpftrace_py", program)[1]["output"]
    script = write(re.search(r"`(\w+\.py)`", RECIPES[title])[1], program)
    if "hang" in title:
        with target([PYTHON, script]) as hung:
            dump = "dump", "--pid", hung.pid
            return wait_until(lambda: "deadlock" in (text := tool(*dump).stdout) and text)
    write("bin/torchrun", TORCHRUN)
    env = {
        **os.environ,
        "PATH": f"{os.getcwd()}/bin:{TRACER.parent}:{PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{RIG}/jupyter/site-packages" * ("suite" in title),
    }
    return run(["sh", "-ec", "\n".join(commands)], env=env).stdout


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title):
    program, session = re.findall(r"(?s)```\w+\n(.*?)```", RECIPES[title])
    output = output_of(title, program, re.findall(r"(?m)^\$ (.*)", session))
    shown = comparable(re.sub(r"(?m)^(\$ .*|\.\.\.)\n", "", session))
    assert shown and [line for line in shown if line not in comparable(output)] == [], output
