"""usage: plot.py BENCH.JSON OUT.SVG

Draws the tracers that give a timeline side by side, on each workload that trace0 ran too.
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker  # type: ignore[import-not-found]

PANELS = {
    "added_ns": "added to a call, ns",
    "seconds": "command to finished file, s",
    "peak_mb": "peak memory, MB",
    "bytes_per_call": "bytes a call",
}
COLOURS = {"bpftrace-py": "#0072b2", "trace0": "#e69f00", "VizTracer": "#999999"}
# With fewer calls, the time added to each is mostly noise.
FEWEST_CALLS = 100_000


def main(path: str, out: str) -> None:
    results = json.loads(Path(path).read_text())
    cases = {
        name: case["tracers"]
        for name, case in results["cases"].items()
        if COLOURS.keys() <= case["tracers"].keys() and case["calls"] >= FEWEST_CALLS
    }
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = pyplot.subplots(
        1, len(PANELS), figsize=(11, 1 + len(cases) * 0.4), sharey=True, layout="constrained"
    )
    for panel, (key, title) in zip(panels, PANELS.items(), strict=True):
        for place, (tracer, colour) in enumerate(COLOURS.items()):
            rows = [(row, own[tracer].get(key)) for row, own in enumerate(cases.values())]
            found = {row + (place - 1) * 0.27: own for row, own in rows if own}
            medians = [own["median"] for own in found.values()]
            below = [own["median"] - own["min"] for own in found.values()]
            above = [own["max"] - own["median"] for own in found.values()]
            panel.barh(list(found), medians, 0.27, xerr=[below, above], color=colour, label=tracer)
        panel.set_title(title)
        panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        panel.set_xlim(left=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(cases)), list(cases))
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(out, metadata={"Date": None} if out.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
