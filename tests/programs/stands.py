"""Threads that stand in different places. Each line of input lets one go on."""

import os
import threading


def leaf():
    pass


def wait(gate):
    gate.acquire()


def plain(gate):
    wait(gate)
    leaf()


def numbers(gate):
    wait(gate)
    yield 1


def in_a_generator(gate):
    for _ in numbers(gate):
        leaf()


class Thing:
    def __init__(self, gate=None):
        if gate:
            wait(gate)


def in_a_constructor(gate):
    for argument in [None] * 100 + [gate]:  # enough for the call to be specialised
        Thing(argument)
    leaf()


def fails(gate):
    wait(gate)
    raise ValueError


def before_an_exception(gate):
    try:
        fails(gate)
    except ValueError:
        leaf()


def under_the_library(gate):
    sorted([gate], key=wait)
    leaf()


def main():
    threads = []
    for way in plain, in_a_generator, in_a_constructor, before_an_exception, under_the_library:
        gate = threading.Lock()
        gate.acquire()
        threads.append((gate, threading.Thread(target=way, args=[gate], daemon=True)))
        threads[-1][1].start()
    os.write(1, b"ready\n")
    while os.read(0, 1):
        gate, thread = threads.pop(0)
        gate.release()
        thread.join()
        os.write(1, b"done\n")


main()
