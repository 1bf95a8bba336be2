"""usage: coverage.py PROGRAMS CORPORA NAME...

The share of its parser's lines that each fuzzer's corpus reaches, and the files that have the rest.
"""

import json
import os
import re
import subprocess
import sys

from parsers import PARSERS


def output_of(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, **options).stdout


programs, corpora, *names = sys.argv[1:]
for name in names:
    program, counts = f"{programs}/fuzz_{name}", f"{programs}/{name}.counts"
    environment = {**os.environ, "LLVM_PROFILE_FILE": counts}
    output_of(program, "-runs=0", "-close_fd_mask=2", f"{corpora}/{name}", env=environment)
    output_of("llvm-profdata", "merge", "-o", f"{counts}.merged", counts)
    export = output_of(
        "llvm-cov", "export", "-summary-only", f"-instr-profile={counts}.merged", program
    )
    files = {
        os.path.basename(file["filename"]): file["summary"]["lines"]
        for file in json.loads(export)["data"][0]["files"]
        if re.search(PARSERS[name], file["filename"])
    }
    reached, lines = (sum(own[key] for own in files.values()) for key in ("covered", "count"))
    gaps = sorted(
        ((own["count"] - own["covered"], file) for file, own in files.items()), reverse=True
    )
    print(
        f"{name}: {reached / lines:.0%} of {lines} lines. Missed:",
        *(f"{file} {n}" for n, file in gaps[:8] if n),
    )
