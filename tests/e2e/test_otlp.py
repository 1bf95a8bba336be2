"""Requests as OpenTelemetry's spans, read by its own classes, and its rules for sending them."""

import os
import shutil
import signal
import ssl
import time
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path

import own_serving
import pytest
from attaching import answer, ask, target
from fleets import fleet
from harness import TIMEOUT, finish, run, wait_until, write
from hosts import Host
from reading import PYTHON, convert, record, tool
from requesting import Requests, trace_id
from rig import PROGRAMS, TRACER
from stores import free_port, in_turn, scripted

# isort: split
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

OK = 200, b""
SERVES = f"""
import sys; sys.path.append({str(PROGRAMS)!r})
from own_servers import *
def inner(): query("item"); time.sleep(0.01)
def outer(): inner(); inner()
async def waits(): await asyncio.sleep(0.01); await asyncio.sleep(0.01)
def step(): time.sleep(0.002)
def application(e, r):
    outer()
    asyncio.run(waits())
    r("503 No", [])
    return []
def large(e, r):
    for _ in range(300): query("item"); step()
    return []
serve(application, "/orders/7", HTTP_TRACEPARENT="00-{trace_id(0xAB)}-{0xCD:016x}-01")
serve(large, "/large")
"""


def served():
    script = write("serves.py", SERVES).resolve()
    return record(
        "serves.pftrace", "--slow=5ms", "-f", "module==serves, func!=<module>", "--", PYTHON, script
    )


def attributes(item):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes
    }


def requests_in(*messages):
    """Each one's resource, and its spans, of which its own is the first."""
    return [
        (attributes(one.resource), list(one.scope_spans[0].spans))
        for message in messages
        for one in service.ExportTraceServiceRequest.FromString(message).resource_spans
    ]


def outline(spans, parent, indent=""):
    children = sorted(
        (s for s in spans if s.parent_span_id == parent), key=lambda s: s.start_time_unix_nano
    )
    return "".join(
        f"{indent}{s.name} {s.kind}\n{outline(spans, s.span_id, indent + '  ')}" for s in children
    )


def test_a_request_is_inside_its_caller_s_trace_with_its_functions_beneath_it():
    env = {
        **os.environ,
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=x, team = a%2Cb",
    }
    tool("convert", served(), "-o", "x.otlp", env=env)
    (_, large), (resource, spans) = requests_in(Path("x.otlp").read_bytes())
    request = Requests("serves.pftrace").only(name="GET /orders/7")

    assert {
        "service.name": "shop",
        "team": "a,b",
        "host.name": os.uname().nodename,
        "process.pid": request["pid"],
    }.items() <= resource.items()
    assert {span.trace_id.hex() for span in spans} == {trace_id(0xAB)}
    assert outline(spans, bytes.fromhex(f"{0xCD:016x}")) == (
        "GET /orders/{id} 2\n"
        "  application (serves) 1\n    outer (serves) 1\n      inner (serves) 1\n      inner (serves) 1\n"
        "    waits (serves) 1\n  select 3\n  select 3\n"
    )
    server, query = spans[0], spans[1]
    assert (server.span_id.hex(), server.status.code) == (request["span_id"], 2)
    assert server.end_time_unix_nano - server.start_time_unix_nano == request["total_ns"]
    assert 0 < time.time() - server.start_time_unix_nano / 1e9 < 3600
    assert {
        "http.request.method": "GET",
        "http.route": "/orders/{id}",
        "url.path": "/orders/7",
        "http.response.status_code": 503,
        "error.type": "503",
        "bpftrace_py.trace_file": "serves.pftrace",
        "bpftrace_py.sql_ns": request["split"]["sql_ns"],
    }.items() <= attributes(server).items()
    assert attributes(query)["db.query.text"] == "select ? as item"

    assert Counter(span.kind for span in large) == {2: 1, 3: 100, 1: 50}
    assert outline(large, b"").count("\n") == len({span.span_id for span in large}) == 151
    omitted = [
        attributes(large[0])[f"bpftrace_py.omitted_{kind}"] for kind in ("operations", "calls")
    ]
    assert omitted == [200, 251]


def test_a_method_that_is_not_http_s_is_other():
    text = """serve(lambda e, r: r("405 No", []) or [], "/", REQUEST_METHOD="BREW")"""
    tool("convert", own_serving.script(text, "--events=+requests").trace, "-o", "x.otlp")
    [(_, [server, *_])] = requests_in(Path("x.otlp").read_bytes())
    methods = {key: value for key, value in attributes(server).items() if "method" in key}
    assert methods == {"http.request.method": "_OTHER", "http.request.method_original": "BREW"}


def test_each_request_of_a_fleet_is_sent_once():
    folder = fleet()
    with scripted(in_turn(OK)) as receiver:
        tool("export", "--otlp", receiver.url, folder)
    sent = requests_in(*(request.body for request in receiver.received))
    ids = [span.span_id for _, spans in sent for span in spans]
    assert len(ids) == len(set(ids))
    whole = {
        spans[0].span_id.hex(): spans
        for _, spans in sent
        if "bpftrace_py.unfinished" not in attributes(spans[0])
    }
    assert {span: sum(s.kind == 3 for s in spans) for span, spans in whole.items()} == {
        request["span_id"]: len(request["operations"])
        for rule in ("calls", "slow")
        for request in Requests(folder, f"--label=rule={rule}").kept
    }
    assert {(r["service.name"], r["service.version"], r["host.name"]) for r, _ in sent} == {
        ("shop", "1", "web-1"),
        ("shop", "1", "web-2"),
        ("shop", "2", "canary"),
    }


@pytest.mark.parametrize("status", [429, 502, 503, 504, None])
def test_these_are_sent_again(status):
    with scripted(
        in_turn(status and (status, b"", ("Retry-After", 2 * (status == 429))), OK)
    ) as receiver:
        said = tool("export", "--otlp", receiver.url, served()).message()
    first, second = receiver.received
    assert first.body == second.body == Path(convert("serves.pftrace", "x.otlp")).read_bytes()
    assert second.time - first.time >= (2 if status == 429 else 0.25)
    assert said == "exported 1 trace, as 2 requests\n"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        *(
            ((status, b"\x12\x03bad"), f"set serves.pftrace aside: URL answered {status}: bad")
            for status in (400, 413, 500, 501)
        ),
        *(
            ((status, b"hunter2?"), f"URL answered {status}: *******?. Check")
            for status in (401, 403, 404, 405, 307)
        ),
        ((200, b"<html>"), "not in OTLP"),
        ((200, bytes(100_000)), "which is the limit"),
    ],
    ids=lambda value: str(value[0]),
)
def test_these_are_not(reply, message):
    env = {**os.environ, "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20hunter2"}
    with scripted(in_turn(reply)) as receiver:
        said = tool("export", "-q", "--otlp", receiver.url, served(), env=env, status=1).message()
    assert message.replace("URL", f"{receiver.url}/v1/traces") in said
    assert len(receiver.received) == 1


def test_nor_is_a_partial_success():
    reply = service.ExportTraceServiceResponse(
        partial_success={"rejected_spans": 3, "error_message": "old\x1b"}
    )
    with scripted(in_turn((200, reply.SerializeToString()))) as receiver:
        said = tool("export", "-q", "--otlp", receiver.url, served()).message()
    assert said.endswith("rejected 3 spans, which OTLP forbids sending again: old?\n")
    assert len(receiver.received) == 1


def test_a_slow_receiver_gets_five_attempts():
    env = {**os.environ, "OTEL_EXPORTER_OTLP_TIMEOUT": "500"}
    with scripted(lambda _: time.sleep(3)) as receiver:
        said = tool("export", "--otlp", receiver.url, served(), env=env, status=1).message()
        wait_until(lambda: len(receiver.received) >= 5)
    assert "Timeout" in said and len(receiver.received) == 5


def test_the_standard_variables_and_tls():
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    run(
        [
            *request.split(),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            "key",
            "-out",
            "certificate",
        ]
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="certificate")
    tls.load_cert_chain("certificate", "key")
    tls.verify_mode = ssl.CERT_REQUIRED

    def export(status=0, **variables):
        env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
        return tool("export", served(), env={**os.environ, **env}, status=status).message()

    with scripted(in_turn(OK), tls) as receiver:
        assert "can't trust" in export(1, ENDPOINT=receiver.url)
        trusting = {
            "CERTIFICATE": "certificate",
            "CLIENT_CERTIFICATE": "certificate",
            "CLIENT_KEY": "key",
        }
        assert "can't trust" in export(
            1, ENDPOINT=receiver.url.replace("127.0.0.1", "localhost"), **trusting
        )
        export(ENDPOINT=f"{receiver.url}/base/", HEADERS="a=1", **trusting)
        own = {
            "TRACES_ENDPOINT": f"{receiver.url}/own",
            "TRACES_HEADERS": "b=x%3D2, c=3",
            "COMPRESSION": "gzip",
        }
        export(ENDPOINT="http://127.0.0.1:1", HEADERS="a=1", **own, **trusting)
    names = "a", "b", "c", "Content-Encoding", "Content-Type"
    assert [(request.path, *map(request.headers.get, names)) for request in receiver.received] == [
        ("/base/v1/traces", "1", None, None, None, "application/x-protobuf"),
        ("/own", None, "x=2", "3", "gzip", "application/x-protobuf"),
    ]
    assert "only http/protobuf" in export(2, ENDPOINT=receiver.url, PROTOCOL="grpc")
    for headers in "hunter2", "a=hunter2%0D%0Ab:c", "a=%hunter2":
        said = export(2, ENDPOINT=receiver.url, HEADERS=headers)
        assert "is malformed" in said and "hunter2" not in said


def test_senders_follow_a_spool_without_privileges_each_with_its_own_marks(stack):
    host, down = Host(stack), True
    host.configure("[rule slow]\nall = yes\nslow = 100ms", settings="spool-group = 4322")
    program = stack.enter_context(target([*host.inside, PYTHON, "-B", PROGRAMS / "release.py", 1]))
    answer(program)
    host.start()
    host.wait_for_processes("slow", 1)
    nobody = ["setpriv", "--reuid=4321", "--regid=4322", "--clear-groups", shutil.copy(TRACER, ".")]
    steady = stack.enter_context(scripted(in_turn(OK)))
    failing = stack.enter_context(scripted(lambda _: (503, b"") if down else OK))
    senders = [
        stack.enter_context(
            target([*nobody, "export", "--follow", host.spool, "--otlp", receiver.url])
        )
        for receiver in (steady, failing)
    ]
    port = free_port()
    stack.enter_context(
        target([*nobody, "metrics", f"--listen=127.0.0.1:{port}", host.folder / "bpftrace-py.prom"])
    )

    def scraped(name, receiver):
        label = f'{{destination="otlp-127.0.0.1-{receiver.server_port}"}} '
        try:
            text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        except urllib.error.URLError:
            return None
        return text.partition(f"bpftrace_py_export_{name}{label}")[2].partition("\n")[0]

    write(host.spool / "alpha_damaged_0.pftrace", "nonsense").chmod(0o640)
    for _ in range(2):
        ask(program, "work(4)")
        host.ctl("dump")
    wait_until(
        lambda: scraped("backlog_files", steady) == "0" and scraped("backlog_files", failing) == "2"
    )
    assert scraped("set_aside_files", steady) == "1"
    assert (
        "another sender"
        in run(
            [*nobody, "export", "--follow", host.spool, "--otlp", steady.url], status=1
        ).message()
    )

    wait_until(lambda: len(failing.received) > 1)
    refused, down = len(failing.received), False
    wait_until(lambda: scraped("backlog_files", failing) == "0")
    kept = sorted(request["span_id"] for request in Requests(*host.traces()[1:]).kept)
    assert (
        sorted(
            spans[0].span_id.hex() for _, spans in requests_in(*(r.body for r in steady.received))
        )
        == kept
    )
    assert {
        spans[0].span_id.hex()
        for _, spans in requests_in(*(r.body for r in failing.received[refused:]))
    } == set(kept)
    for sender in senders:
        sender.send_signal(signal.SIGTERM)
    said = finish(senders[1]).stderr
    assert [said.count(words) for words in ("aside", "wait in the spool", "sending again")] == [
        1,
        1,
        1,
    ]
    assert senders[0].wait(TIMEOUT) == 0
    host.stop()
    with pytest.raises(urllib.error.HTTPError, match="503"):
        urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics")
