"""usage: check_layers.py OBJECT...

Fails unless calls point one way: between rooms, and between the files of one room. Calls come from
the object files' symbols. Includes count too between rooms, since types and macros leave no symbol.
"""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A room may use only itself and those of later layers.
TRACER = [
    ["cli", "static"],
    ["client", "service"],
    ["recorder"],
    ["config"],
    ["clickhouse"],
    ["export"],
    ["capture", "report", "dump"],
    ["replay"],
    ["decode/kinds"],
    ["decode/requests"],
    ["decode", "attach"],
    ["inject", "formats", "heap"],
    ["otlp"],
    ["perfetto", "profile", "flight"],
    ["requests"],
    ["cpython", "kernel", "trace", "unwind"],
    ["proc", "elf", "filter"],
    ["base"],
]
BRIDGE = [
    ["bridge"],
    ["bridge/hooks"],
    ["bridge/requests", "bridge/memory"],
    ["bridge/kinds"],
    ["bridge/record"],
    ["bridge/base"],
]
MOST_MODULES = 16

Graph = dict[str, dict[str, str]]  # file -> file that it uses -> one symbol that shows it


def room_of(file: str) -> str:
    return str(Path(file).parent)


def may_use(room: str, used: str) -> bool:
    for layers in TRACER, BRIDGE:
        depth = {name: index for index, layer in enumerate(layers) for name in layer}
        if room in depth:
            return room == used or depth.get(used, -1) > depth[room]
    return False


def read_calls(objects: list[str]) -> Graph:
    """The tracer and the bridge are separate programs, so each has its own symbols."""
    defined: dict[tuple[bool, str], str] = {}
    wanted = []
    for path in objects:
        file = path.rpartition("/src/")[2].removesuffix(".o") + ".c"
        program = file.startswith("bridge/")
        for line in subprocess.check_output(["nm", "-g", path], text=True).splitlines():
            kind, symbol = line.split()[-2:]
            if kind == "U":
                wanted.append((file, program, symbol))
            else:
                defined[program, symbol] = file
    calls: Graph = {}
    for file, program, symbol in wanted:
        if (program, symbol) in defined:
            calls.setdefault(file, {})[defined[program, symbol]] = symbol
    return calls


def check_rooms(calls: Graph) -> Iterator[str]:
    for file, used in calls.items():
        for other, symbol in used.items():
            if not may_use(room_of(file), room_of(other)):
                yield f"src/{file} may not use {symbol} of src/{other}"


def check_cycles(calls: Graph) -> Iterator[str]:
    while True:
        try:
            graphlib.TopologicalSorter(calls).prepare()
            return
        except graphlib.CycleError as error:
            files = error.args[1][::-1]
            steps = [f"{a} ({calls[a][b]})" for a, b in zip(files, files[1:], strict=False)]
            yield "a cycle: " + " -> ".join([*steps, files[0]])
            del calls[files[0]][files[1]]


def check_includes() -> Iterator[str]:
    for path in [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("bpf/*"), *ROOT.glob("include/*")]:
        name = str(path.relative_to(ROOT))
        for used in re.findall(r'^#include "([^"]*)/', path.read_text(), re.MULTILINE):
            if not may_use(room_of(name.removeprefix("src/")), used):
                yield f"{name} may not include from {used}"


def check_sizes() -> Iterator[str]:
    sizes = Counter(path.parent.relative_to(ROOT) for path in ROOT.glob("src/**/*.c"))
    for room, size in sizes.items():
        if size > MOST_MODULES:
            yield f"{room} has {size} modules, so it has two jobs"


def main(*objects: str) -> int:
    calls = read_calls(list(objects))
    faults = [*check_rooms(calls), *check_includes(), *check_sizes(), *check_cycles(calls)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
