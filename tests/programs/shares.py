"""Spends its time in known ways, and prints its own account of each, in seconds, as JSON."""
# Each share is one line.
# ruff: noqa: E701

import json
import os
import threading
import time
import zlib

import numpy

DATA = os.urandom(1 << 16)
ARRAY = numpy.linspace(0, 1, 100_000)
spent = dict.fromkeys(["hot", "warm", "zlib", "numpy", "sleep", "lock"], 0.0)
cpu = time.thread_time


def spin():
    start = cpu()
    while cpu() < start + 0.06: sum(range(2000))  # hot  # fmt: skip
    middle = cpu()
    while cpu() < middle + 0.02: sum(range(2000))  # warm  # fmt: skip
    spent["hot"] += middle - start
    spent["warm"] += cpu() - middle


def squeeze():
    start = cpu()
    while cpu() < start + 0.04: zlib.compress(DATA)  # zlib  # fmt: skip
    spent["zlib"] += cpu() - start


def compute():
    start = cpu()
    while cpu() < start + 0.03: numpy.sin(ARRAY)  # numpy  # fmt: skip
    spent["numpy"] += cpu() - start


def nap():
    start = time.monotonic()
    time.sleep(0.03)  # sleep
    spent["sleep"] += time.monotonic() - start


def block(lock):
    start = time.monotonic()
    lock.acquire(timeout=0.02)  # lock
    spent["lock"] += time.monotonic() - start


def main():
    lock = threading.Lock()
    lock.acquire()
    for _ in range(10):
        spin()
        squeeze()
        compute()
        nap()
        block(lock)


main()
print(json.dumps(spent))
