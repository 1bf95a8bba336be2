"""usage: blocked.py WAY

Waits in that way for a byte of input or SIGUSR1, then makes three calls. It uses libc directly,
because Python would hide an EINTR.
"""

import _thread
import ctypes
import os
import select
import signal
import socket
import struct
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
room = ctypes.create_string_buffer(128)
signals = {}
signal.signal(signal.SIGUSR1, signals.__setitem__)
poller = select.epoll()
poller.register(0, select.EPOLLIN)


def read():
    return libc.read(0, room, 1) == 1


def read_with_the_gil():
    return ctypes.pythonapi.read(0, room, 1) == 1


def epoll_wait():
    return libc.epoll_wait(poller.fileno(), room, 1, -1) == 1


def epoll_wait_for_a_time():
    return libc.epoll_wait(poller.fileno(), room, 1, 1_000_000) == 1


def poll():
    return libc.poll(None, 0, 1_000_000) < 0 and signals


def nanosleep():
    return libc.nanosleep(struct.pack("ll", 1000, 0), None) < 0 and signals


def sleep():
    start = time.monotonic()
    time.sleep(1.5)
    return time.monotonic() - start >= 1.5


def recv_with_a_timeout():
    ends = socket.socketpair()
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1000, 0))
    return libc.recv(ends[0].fileno(), room, 1, 0) < 0 and signals


def lock():
    held = _thread.allocate_lock()
    held.acquire()
    signal.signal(signal.SIGUSR1, lambda *_: held.release())
    return held.acquire()


def spin():
    while not signals:
        pass
    return True


def compute():
    return ctypes.CDLL("./computes.so").compute() == 1


def leaf():
    pass


def main(wait):
    os.write(1, b"ready\n")
    undisturbed = wait()
    for _ in range(3):
        leaf()
    os.write(1, b"undisturbed\n" if undisturbed else b"errno %d\n" % ctypes.get_errno())


main(globals()[sys.argv[1]])
