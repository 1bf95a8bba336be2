"""Has a thread in each kind of wait, two that deadlock, and suspended tasks."""

import asyncio
import os
import socket
import sys
import threading
import time

first, second = threading.RLock(), threading.RLock()
both = threading.Barrier(2)


def forwards():
    with first:
        both.wait()
        with second:  # forwards
            pass


def backwards():
    with second:
        both.wait()
        first.acquire()  # backwards


def bystander():
    while first.acquire(blocking=False):
        first.release()
    first.acquire()  # bystander


class Secret:
    def __repr__(self):
        raise SystemExit("the program's code ran")


def sleeps(count, text, *rest, shared, **named):
    def closure():
        return shared

    reals = [0.1, -2.0, 1e16, 1.5e-7, float("inf"), 1 - 2j, 2.5j]  # noqa: F841
    edges = (-(2**63), 2**63, True, False, None, b"\x00'\xff", (1,))  # noqa: F841
    deep = {"a": [[[1]]], 2: {}}  # noqa: F841
    long = "x" * 1000  # noqa: F841
    secret = Secret()  # noqa: F841
    time.sleep(1000)  # sleeps


def receives():
    pair = socket.socketpair()
    pair[0].recv(1)  # receives


def reads():
    os.read(os.pipe()[0], 1)  # reads


async def leaf(event):
    await event.wait()  # leaf


async def rows(event):
    yield await leaf(event)  # rows


async def request(event):
    async for _ in rows(event):  # request
        pass


async def main():
    event = asyncio.Event()
    done = asyncio.create_task(asyncio.sleep(0))
    tasks = [asyncio.create_task(request(event), name="named"), asyncio.create_task(leaf(event))]
    await done
    print("ready", flush=True)
    await asyncio.gather(*tasks)  # main


def start(target, *arguments, **named):
    threading.Thread(None, target, target.__name__, arguments, named, daemon=True).start()


for function in forwards, backwards, bystander, receives, reads:
    start(function)
start(sleeps, 3, "é\n€'", 4, shared="cell", more=1)
if "fork" in sys.argv and not os.fork():
    reads()
asyncio.run(main())
