"""Enters and leaves frames in every way, as fast as it can. Each function has one caller."""
# Its stacks have only its own functions.
# ruff: noqa: SIM105

import sys
import time


def numbers():
    yield 1
    yield 2


def key(number):
    return number


class Thing:
    def __init__(self):
        self.value = key_of_thing()

    def __getitem__(self, index):
        return index


def key_of_thing():
    return 0


async def inner():
    pass


async def outer():
    await inner()


def fails():
    raise ValueError


def generates():
    return sum(numbers())


def sorts():
    return max((1, 2, 3), key=key)


def builds():
    return Thing()[0]


def awaits():
    try:
        outer().send(None)
    except StopIteration:
        pass


def catches():
    try:
        fails()
    except ValueError:
        pass


def main(end):
    print("ready", flush=True)
    while time.thread_time() < end:
        for _ in range(200):
            generates()
            sorts()
            builds()
            awaits()
            catches()


main(time.thread_time() + float(sys.argv[1]))
