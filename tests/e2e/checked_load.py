"""Serves checked_site.py, and keeps it under a load that checks every reply."""

import contextlib
import hashlib
import http.client
import itertools
import json
import os
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import TIMEOUT
from requesting import serving, trace_id

GUNICORN = "-m gunicorn --bind=fd://{fd} --threads=3 --log-level=warning checked_site:application"


@contextlib.contextmanager
def checked_server(python, prefix=(), options=""):
    """A failure comes with the server's log, which says why a worker died."""
    program, *words = map(str, [*prefix, python.path, GUNICORN, options])
    with serving(program, " ".join(words)) as (server, port):
        try:
            yield server, port
        except Exception as error:
            if select.select([server.stderr], [], [], 2)[0]:
                error.add_note(os.read(server.stderr.fileno(), 1 << 16).decode(errors="replace"))
            raise


def get(port, path, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
        connection.request("GET", path, headers=dict(headers))
        response = connection.getresponse()
        assert response.status == 200
        return response.read()


def state_of(port):
    return json.loads(get(port, "/state"))


def check_reply(port, kind, number):
    """The number is its trace id too."""
    body = get(port, f"/{kind}/{number}", {"traceparent": f"00-{trace_id(number)}-{1:016x}-01"})
    size = 3_000_000 if number % 50 == 0 else 2_000
    assert body == hashlib.shake_128(b"%d" % number).digest(size), f"reply {number} is wrong"


class Load:
    def __init__(self, port, clients, pause):
        self.port, self.pause = port, pause
        self.replies, self.longest = 0, 0
        self._numbers, self._ended, self._lock = (
            itertools.count(1),
            threading.Event(),
            threading.Lock(),
        )
        self._pool = ThreadPoolExecutor(clients)
        self._clients = [self._pool.submit(self._send) for _ in range(clients)]

    def _send(self):
        while not self._ended.wait(self.pause):
            start = time.monotonic()
            check_reply(self.port, "work", next(self._numbers))
            with self._lock:
                self.replies += 1
                self.longest = max(self.longest, time.monotonic() - start)

    def check(self):
        """Raises what a client has."""
        for client in self._clients:
            if client.done():
                client.result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._pool.shutdown()
        self.check()
