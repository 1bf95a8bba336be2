"""Runs cells in a real Jupyter kernel."""

import json
import os
import zipfile
from pathlib import Path

from harness import run
from reading import PYTHON
from rig import PROGRAMS, RIG, TRACER, WHEEL


def with_ipython():
    zipfile.ZipFile(WHEEL).extractall("site-packages")
    return {
        **os.environ,
        "PATH": f"{TRACER.parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{RIG}/jupyter/site-packages:{Path('site-packages').resolve()}",
    }


def in_notebook(*cells, prefix=()):
    return json.loads(
        run([*prefix, PYTHON, PROGRAMS / "run_cells.py", *cells], env=with_ipython()).stdout
    )
