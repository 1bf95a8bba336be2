"""usage: process_seeds.py FUZZER FOLDER. Makes fuzz_process.c's first inputs, from real Pythons in RIG."""

import os
import struct
import subprocess
import sys
from pathlib import Path

VERSIONS = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
# Where the rig has greenlet, a second program has one in place of the coroutine.
PROGRAMS = [(version, False) for version in VERSIONS] + [(v, True) for v in ("3.9", "3.11", "3.13")]
PARTS = 12
MOST_BYTES = 1 << 16
PROGRAM = """
import asyncio, ctypes, dataclasses, linecache, os, sys
async def inner(): await asyncio.sleep(99)
async def outer(): await inner()
class Task(asyncio.Task): pass
def address(name):
    function = getattr(ctypes.pythonapi, name)
    function.restype = ctypes.c_void_p
    return function()
def waits(*values, real=1.5, table={"a": [1, (2,)]}, data=b"x", large=1 << 70, none=None, yes=True, both=1 + 2j):
    in_cell = lambda: large
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    print(runtime, address("PyInterpreterState_Main"), id(sys.modules), address("PyThreadState_Get"), *map(id, values), flush=True)
    os.read(0, 1)
    os._exit(0)
def suspended_greenlet():
    sys.path.append(sys.argv[1])
    import greenlet
    sys.modules["gevent"] = greenlet
    (other := greenlet.greenlet(lambda: other.parent.switch())).switch()
    return other
class Shell:
    def get(self): pass
shell = Shell()
shell.compile = shell
shell._filename_map, get_ipython = {"/tmp/ipykernel_1/2.py": 3}, shell.get
exec(compile("def _worker_loop(worker_id): asyncio.run(main())", "/torch/utils/data/_utils/worker.py", "exec"))
@dataclasses.dataclass
class Made:
    values: tuple
    def __post_init__(self): self.waiting
    @property
    def waiting(self): waits(*self.values)
async def main():
    task = Task(outer(), name="a task")
    task.text, task.number, task.members = "t\xe9xt", 7, {1, 2}
    await asyncio.sleep(0)
    Made((task, suspended_greenlet() if sys.argv[1:] else task.get_coro()))
linecache.cache["/tmp/ipykernel_1/2.py"] = 2, None, ["x\\n"], "/tmp/ipykernel_1/2.py"
_worker_loop(7)
"""

fuzzer, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
# 3.8 keeps the relative path as it was typed.
scripts = folder.parent / "seed"
scripts.mkdir(exist_ok=True)
(scripts / "x.py").write_text(PROGRAM)
for version, greenlet in PROGRAMS:
    words = [f"{os.environ['RIG']}/conda-{version}/bin/python", "-SB", "../seed/x.py"]
    words += [f"{os.environ['RIG']}/libraries/{version}/site-packages"] * greenlet
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=scripts
    ) as python:
        addresses = struct.pack("6Q", *map(int, python.stdout.readline().split()))
        environment = {**os.environ, "ANSWERS_OF": str(python.pid)}
        for part in range(PARTS):
            seed = folder / f"seed-{version}-{part}{'-greenlet' * greenlet}"
            start = bytes([VERSIONS.index(version), part]) + addresses
            seed.write_bytes(start)
            done = subprocess.run([fuzzer, seed], env=environment, check=True, capture_output=True)
            seed.write_bytes((start + done.stdout)[:MOST_BYTES])
