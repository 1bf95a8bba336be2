"""Allocates, imports, forks, takes signals and starts threads without pause, and checks each result.

Between rounds it reads a number, calls marked() that often on each of three threads, and reports.
"""

import gc
import importlib
import json
import math
import os
import queue
import select
import signal
import sys
import threading
import time
import traceback
import warnings
import zlib

from hooks import hooked

SIGNALS = 3
WARM_UP_ROUNDS = 5


def marked():
    pass


def mark(count):
    for _ in range(count):
        marked()
    return hooked()


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def squares(count):
    for n in range(count):
        yield n * n


def compute():
    """Floats and long copies live in the vector registers, which a careless visitor would spoil."""
    blocks = [bytes([n]) * (n * n * 8) for n in range(24)]
    table = {str(n): [n] * n for n in squares(12)}
    try:
        table["absent"]
    except KeyError:
        table["sum"] = sum(math.sin(n) * 1.5 for n in range(100))
    return fib(8), zlib.crc32(b"".join(blocks)), json.dumps(table)


def load():
    """Its code objects die, and the next ones get their addresses."""
    module = importlib.import_module("colorsys")
    del sys.modules["colorsys"]
    assert module.rgb_to_hsv(1, 0, 0) == (0, 1, 1)


def fork(expected):
    parent = os.getpid()
    child = os.fork()
    if not child:
        for _ in range(SIGNALS):
            os.kill(parent, signal.SIGRTMIN)
        os._exit(0 if compute() == expected else 1)
    status = os.waitpid(child, 0)[1]
    assert status == 0, f"a child ended with status {status:#x}"

    # Real-time signals queue, so one that is lost hangs this, and one that is doubled fails it.
    received = 0
    while received < SIGNALS:
        received += os.read(delivered, 4096).count(signal.SIGRTMIN)
    assert received == SIGNALS


def on_signal(number, frame):
    assert fib(3) == 2


def work():
    while True:
        results.put(jobs.get()())


def on_three_threads(job, meanwhile=lambda: None):
    """This one, an old one and a new one."""
    thread = threading.Thread(target=lambda: results.put(job()))
    thread.start()
    jobs.put(job)
    meanwhile()
    own = job()
    thread.join()
    return [own, results.get(), results.get()]


def one_round(expected):
    assert on_three_threads(compute, load) == [expected] * 3
    assert on_three_threads(compute, lambda: fork(expected)) == [expected] * 3
    start = time.monotonic()
    time.sleep(0.0002)
    assert time.monotonic() - start >= 0.0002
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()


def report(count):
    hooks = on_three_threads(lambda: mark(count))
    gc.collect()
    with open("/proc/self/maps") as maps, open("/proc/self/status") as status:
        mappings = len(maps.readlines())
        memory = sum(int(line.split()[1]) for line in status if line.startswith(("RssA", "RssS")))
    descriptors = {}
    for fd in range(256):
        if os.path.exists(f"/proc/self/fd/{fd}"):
            descriptors[fd] = os.get_inheritable(fd)
    state = {"hooked": hooks, "mappings": mappings, "memory_kb": memory, "descriptors": descriptors}
    print(json.dumps(state), flush=True)


def main():
    expected = compute()
    for _ in range(WARM_UP_ROUNDS):
        one_round(expected)
    while True:
        one_round(expected)
        if select.select([0], [], [], 0)[0]:
            if not (request := os.read(0, 100)):
                break
            report(int(request))
    signal.setitimer(signal.ITIMER_REAL, 0)


def die(failure):
    traceback.print_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
    os._exit(1)


threading.excepthook = sys.unraisablehook = die
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
jobs, results = queue.SimpleQueue(), queue.SimpleQueue()
threading.Thread(target=work, daemon=True).start()

delivered, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
signal.signal(signal.SIGRTMIN, on_signal)
signal.signal(signal.SIGALRM, on_signal)
signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
main()
