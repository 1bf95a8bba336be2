"""A WSGI site whose every reply can be checked, and which sets off each kind of event.

/work/N gives reply(N), /slow/N the same after a sleep, and /state the worker's size.
"""

import asyncio
import gc
import hashlib
import importlib
import json
import math
import os
import sqlite3
import sys
import threading
import time
import zlib

from hooks import hooked

SLOW_SECONDS = 0.6
importing = threading.Lock()


def reply(number):
    """Some are larger than a socket's buffer, so that a write which is cut short shows."""
    return hashlib.shake_128(b"%d" % number).digest(3_000_000 if number % 50 == 0 else 2_000)


def pieces(data):
    for at in range(0, len(data), 100_000):
        yield data[at : at + 100_000]


async def doubled(number):
    await asyncio.sleep(0)
    return 2 * number


async def gathered(number):
    return sum(await asyncio.gather(*(doubled(number) for _ in range(3))))


def work(number):
    assert asyncio.run(gathered(number)) == 6 * number
    database = sqlite3.connect(":memory:")
    assert database.execute("select ? + 1", [number]).fetchall() == [(number + 1,)]
    database.close()
    assert abs(sum(math.sin(n) ** 2 + math.cos(n) ** 2 for n in range(50)) - 50) < 1e-9
    with importing:
        assert importlib.import_module("colorsys").rgb_to_hsv(1, 0, 0) == (0, 1, 1)
        del sys.modules["colorsys"]
    try:
        {}[number]
    except KeyError:
        return zlib.decompress(zlib.compress(b"".join(pieces(reply(number))), 0))


def state():
    gc.collect()
    with open("/proc/self/maps") as maps, open("/proc/self/status") as status:
        return {
            "pid": os.getpid(),
            "hooked": hooked(),
            "mappings": len(maps.readlines()),
            "memory_kb": sum(int(x.split()[1]) for x in status if x.startswith(("RssA", "RssS"))),
            "descriptors": len(os.listdir("/proc/self/fd")),
        }


def application(environ, start_response):
    _, kind, *number = environ["PATH_INFO"].split("/")
    if kind == "slow":
        time.sleep(SLOW_SECONDS)
    body = json.dumps(state()).encode() if kind == "state" else work(int(*number))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
