"""usage: leaks.py SCENE...

Each marked line keeps 40 MB, unless it says otherwise. ./allocates.so is built from allocates.c.
"""

import collections
import ctypes
import sys
import threading
import time

kept = []


def library(path, *names):
    loaded = ctypes.CDLL(path)
    for name in names:
        getattr(loaded, name).restype = ctypes.c_void_p
    return loaded


def churn():
    bytearray(400_000)  # @churn


def in_python():
    for _ in range(10_000):
        kept.append(bytes(4000 - sys.getsizeof(b"")))  # @bytes
        churn()
    small = [None] * 250_000
    for index in range(len(small)):
        small[index] = bytes(160 - sys.getsizeof(b""))  # @small
    kept.append(small)


def in_numpy():
    import numpy

    for _ in range(1000):
        kept.append(numpy.ones(5000))  # @numpy
        churn()


def in_torch():
    import torch

    for _ in range(1000):
        kept.append(torch.ones(10_000))  # @torch
        torch.ones(1_000_000)  # @tensors freed


def in_c():
    ways = "malloc", "realloc", "memalign", "mmap", "table"
    own = library("./allocates.so", *(f"with_{way}" for way in ways))
    libc = library(None, "strdup", "malloc")
    text = b"x" * 7999
    for _ in range(5000):
        own.with_malloc(8000)  # @malloc
    for _ in range(400):
        own.with_realloc(100_000)  # @realloc
    for _ in range(2000):
        own.with_memalign(20_000)  # @memalign
    for _ in range(40):
        own.with_mmap(245 * 4096)  # @mmap
    for _ in range(5000):
        libc.strdup(text)  # @strdup
    for _ in range(5000):
        libc.malloc(8000)  # @through ctypes
    for _ in range(5000):
        own.with_table(8000)  # @table

    blocks = [own.with_malloc(8000) for _ in range(5000)]  # @freed by a thread
    thread = threading.Thread(target=lambda: [own.release(ctypes.c_void_p(b)) for b in blocks])
    thread.start()
    thread.join()
    blocks = [libc.strdup(text) for _ in range(5000)]  # @freed through ctypes
    for block in blocks:
        libc.free(ctypes.c_void_p(block))
    blocks = [own.with_malloc(8000) for _ in range(5000)]  # @freed through a table
    for block in blocks:
        own.release_with_table(ctypes.c_void_p(block))


def over_time():
    cache = collections.deque(maxlen=20)
    kept.append(cache)
    for step in range(100):
        kept.append(bytes(600_000))  # @leak
        cache.append(bytes(1_200_000))  # @cache
        if step == 30:
            spike = bytes(90_000_000)  # @peak
            del spike
        time.sleep(0.01)


if __name__ == "__main__":
    for scene in sys.argv[1:]:
        globals()[scene]()
