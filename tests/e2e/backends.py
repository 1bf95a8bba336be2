"""Real databases, each on a loopback address of its own, so that no port can be taken."""

import contextlib
import os
import random
import shutil
import socket
import tempfile

from attaching import target
from harness import run, wait_until
from rig import RIG

PROGRAMS = RIG / "databases/bin"
PORT = 15432
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": [], "cwd": "/"}


def own_address():
    return "127." + ".".join(str(random.SystemRandom().randrange(1, 255)) for _ in range(3))


@contextlib.contextmanager
def _data_folder():
    with tempfile.TemporaryDirectory(prefix="bpftrace-py-test-") as folder:
        shutil.chown(folder, UNPRIVILEGED["user"])
        yield folder


@contextlib.contextmanager
def _running(words, is_ready):
    with target(["sh", "-c", 'exec "$@" >/dev/null', "sh", *words], **UNPRIVILEGED) as server:
        wait_until(lambda: server.poll() is not None or is_ready())
        assert server.poll() is None, server.stderr.read()
        yield


def _accepts(host):
    with socket.socket() as client:
        return client.connect_ex((host, PORT)) == 0


@contextlib.contextmanager
def postgresql(setup="select"):
    """Gives host:port. The user is `shop`, and needs no password."""
    host = own_address()
    with _data_folder() as data:
        run([PROGRAMS / "initdb", "-N", "-Ushop", "--locale=C", "-EUTF8", data], **UNPRIVILEGED)
        with open(f"{data}/pg_hba.conf", "w") as rules:
            print("host all all 127.0.0.0/8 trust", file=rules)
        client = ["-h", host, "-p", str(PORT), "-Ushop"]
        # Shared memory that outlived a killed server would stay on the host.
        settings = ["--dynamic_shared_memory_type=mmap", "--log_min_messages=panic", "-F", "-k", ""]
        with _running(
            [PROGRAMS / "postgres", "-D", data, *client[:4], *settings],
            lambda: not os.spawnv(os.P_WAIT, PROGRAMS / "pg_isready", ["ready", "-q", *client]),
        ):
            run([PROGRAMS / "psql", *client, "-c", setup, "postgres"])
            try:
                yield f"{host}:{PORT}"
            finally:
                run([PROGRAMS / "pg_ctl", "stop", "-mimmediate", "-D", data], **UNPRIVILEGED)


@contextlib.contextmanager
def redis():
    host = own_address()
    flags = ["--bind", host, "--port", PORT, "--save", "", "--protected-mode", "no"]
    with _running([PROGRAMS / "redis-server", *flags], lambda: _accepts(host)):
        yield f"{host}:{PORT}"


@contextlib.contextmanager
def mariadb():
    host = own_address()
    with _data_folder() as data:
        flags = ["--no-defaults", f"--datadir={data}", f"--socket={data}/socket"]
        flags += ["--skip-grant-tables", "--skip-innodb", "--default-storage-engine=memory"]
        with _running(
            ["/usr/sbin/mariadbd", *flags, f"--bind-address={host}", f"--port={PORT}"],
            lambda: _accepts(host),
        ):
            yield f"{host}:{PORT}"
