#!/usr/bin/python3
"""Lets a guest use the host's Perfetto, which under emulation would take most of the time.

As a program it is the guest's tools/trace-sql. Both sides exchange lines of JSON over a virtio port.
"""

import base64
import io
import json
import os
import sys
import tempfile
from pathlib import Path


def send(port, value):
    port.write(json.dumps(value).encode() + b"\n")
    port.flush()


def serve(connection, read):
    """`read` takes a release, a path and statements."""
    with connection.makefile("rwb") as port, tempfile.NamedTemporaryFile() as file:
        for release, trace, statements in map(json.loads, port):
            Path(file.name).write_bytes(base64.b64decode(trace))
            try:
                results = read(release, file.name, *statements)
            except AssertionError:
                results = None
            send(port, results)


def main():
    release = Path(os.environ["PERFETTO_UI_DIR"]).parent.name
    for path, *statements in map(json.loads, sys.stdin):
        with io.FileIO(next(Path("/dev").glob("vport*")), "r+") as raw:
            port = io.BufferedRWPair(raw, raw)
            send(port, [release, base64.b64encode(Path(path).read_bytes()).decode(), statements])
            results = json.loads(port.readline())
        if results is None:
            sys.exit("trace-sql failed on the host")
        print(*map(json.dumps, results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
