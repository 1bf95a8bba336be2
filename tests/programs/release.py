"""usage: release.py VERSION

A service with calls, awaits and requests, which runs each line that it is given. In version 2,
price() is slower.
"""

import asyncio
import sys
import time

from own_servers import query, serve

VERSION = int(sys.argv[1])


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def price():
    end = time.thread_time() + (0.02 if VERSION == 2 else 0.001)
    while time.thread_time() < end:
        pass


def tax():
    spin(0.003)


def depth(levels):
    return levels and depth(levels - 1)


async def fetch():
    await asyncio.sleep(0.001)


def application(environ, start_response):
    number = int(environ["PATH_INFO"].rpartition("/")[2])
    price()
    tax()
    depth(3)
    query("item")
    time.sleep(0.12 + number / 1000 if number % 10 == 3 else 0)
    start_response("500 Oops" if number == 7 else "200 OK", [])
    return []


def work(count):
    for number in range(count):
        serve(application, f"/orders/{number}")
    asyncio.run(fetch())


def hangs(environ, start_response):
    query("early")
    print("hanging", flush=True)
    sys.stdin.readline()
    query("late")
    start_response("200 OK", [])
    return []


def hostile():
    name = "x'); DROP TABLE functions; --\\\n\"\x1b"
    exec(compile("def f(): pass", __file__, "exec"), space := {"__name__": "__main__"})
    space["f"].__code__ = space["f"].__code__.replace(co_name=name, co_qualname=name)
    space["f"]()
    serve(application, f"/{name}/3")


print("ready", flush=True)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
