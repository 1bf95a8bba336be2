"""Stores on loopback: real ClickHouse engines, and a server that answers as a test tells it."""

import contextlib
import gzip
import http.server
import json
import platform
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from attaching import target
from harness import TIMEOUT, wait_until, write
from rig import PROGRAMS, RIG

STORES = RIG / "stores"
sys.path.append(str(STORES / "site-packages"))

CONFIG = """<yandex>
<logger><level>warning</level><log>{home}/log</log></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{home}/</path><tmp_path>{home}/tmp/</tmp_path><users_config>users.xml</users_config>
<mark_cache_size>100000000</mark_cache_size><timezone>Asia/Tokyo</timezone>{more}
</yandex>"""
USER = """<{0}><password>{1}</password><networks><ip>127.0.0.1</ip></networks>
<profile>{2}</profile><quota>default</quota></{0}>"""
USERS = f"""<yandex>
<profiles><default><background_pool_size>4</background_pool_size></default><reads><readonly>1</readonly></reads></profiles>
<users>{USER.format("default", "", "default")}{USER.format("reader", "hunter2", "reads")}</users>
<quotas><default/></quotas>
</yandex>"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def serve(stack, words, port, **options):
    """Its output goes to a file, so that it never waits for a reader."""
    script = f'exec "$@" >>server-{port}.log 2>&1'
    process = stack.enter_context(target(["sh", "-c", script, "sh", *words], **options))
    wait_until(lambda: is_listening(port) or process.poll() is not None)
    assert process.poll() is None, Path(f"server-{port}.log").read_text()[-3000:]
    return process


def post(url, body, headers=()):
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, body, dict(headers)), timeout=10 * TIMEOUT
        ) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class ClickHouse:
    def __init__(self, stack, engine="debian"):
        self.stack, self.engine, self.port, self.tcp = stack, engine, free_port(), free_port()
        self.url, self.home = (
            f"http://127.0.0.1:{self.port}",
            Path(f"clickhouse-{self.port}").resolve(),
        )

    def start(self, more=""):
        if self.engine == "current":
            words = [sys.executable, PROGRAMS / "chdb_server.py", self.port, self.home]
            env = {"PYTHONPATH": str(STORES / "site-packages")}
        else:
            write(self.home / "users.xml", USERS)
            config = write(
                self.home / "config.xml",
                CONFIG.format(home=self.home, http=self.port, tcp=self.tcp, more=more),
            )
            libraries = STORES / f"debian/usr/lib/{platform.machine()}-linux-gnu"
            words = [STORES / "debian/usr/sbin/clickhouse-server", f"--config-file={config}"]
            env = {"LD_LIBRARY_PATH": f"{libraries}:{libraries.parent}:{libraries}/clickhouse"}
            words = [next(libraries.glob("ld-linux*")), *words]
        self.process = serve(self.stack, words, self.port, env=env)
        return self

    def run(self, statement):
        status, answer = post(self.url, statement.encode())
        assert status == 200, (statement, answer)
        return answer.decode()

    def rows(self, statement):
        return list(map(json.loads, self.run(f"{statement} FORMAT JSONEachRow").splitlines()))


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    time: float


@contextlib.contextmanager
def scripted(answer, tls=None):
    """`answer` gives a status, a body and any headers for a Received; or None, to hang up."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            server.received.append(Received(self.path, dict(self.headers), body, time.monotonic()))
            if not (reply := answer(server.received[-1])):
                return
            status, body, *headers = reply
            with contextlib.suppress(OSError):
                self.send_response(status)
                for header in [("Content-Length", len(body)), *headers]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.received = []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_turn(*replies):
    """The last is repeated."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]
