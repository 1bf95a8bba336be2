"""A sharded ClickHouse, and a tracing system that takes OTLP."""

import json
import os

from fleets import check_same_reports, older_fleet
from harness import run, wait_until, write
from reading import tool
from requesting import trace_id
from rig import RIG
from stores import ClickHouse, free_port, serve
from test_otlp import served

SHARD = """<shard><internal_replication>true</internal_replication>
<replica><host>127.0.0.1</host><port>{}</port></replica></shard>"""
MEMBER = """<interserver_http_host>127.0.0.1</interserver_http_host><interserver_http_port>{port}</interserver_http_port>
<remote_servers><both>{shards}</both></remote_servers>
<zookeeper><node><host>127.0.0.1</host><port>{zookeeper}</port></node></zookeeper>
<distributed_ddl><path>/ddl</path></distributed_ddl>
<macros><shard>{shard}</shard><replica>only</replica></macros>"""
SPANS = """import json, mlflow, sys
mlflow.set_tracking_uri(sys.argv[1])
spans = mlflow.get_trace(sys.argv[2]).data.spans
names = {span.span_id: span.name for span in spans}
print(json.dumps(sorted([names.get(span.parent_id, span.parent_id), span.name] for span in spans)))"""


def start_zookeeper(stack):
    port = free_port()
    settings = f"clientPortAddress=127.0.0.1\nclientPort={port}\ndataDir=zookeeper\nadmin.enableServer=false\n"
    words = "java -cp /usr/share/java/zookeeper.jar org.apache.zookeeper.server.ZooKeeperServerMain"
    serve(stack, [*words.split(), write("zookeeper.cfg", settings)], port)
    wait_until(lambda: "Mode:" in run(["nc", "-w1", "127.0.0.1", port], input="srvr").stdout)
    return port


def test_two_shards(stack):
    zookeeper, servers = start_zookeeper(stack), [ClickHouse(stack), ClickHouse(stack)]
    shards = "".join(SHARD.format(server.tcp) for server in servers)
    for shard, server in enumerate(servers):
        server.start(
            MEMBER.format(port=free_port(), shards=shards, zookeeper=zookeeper, shard=shard)
        )
    tables, retention = tool("export", "--print-ddl", "both").stdout.split("\n-- The retention")
    for statement in tables.split(";\n")[:-1]:
        servers[0].run(statement)
    assert retention.count("MODIFY TTL") == 11

    folder = older_fleet()
    wait_until(lambda: all(s.rows("SELECT * FROM bpftrace_py.schema_version") for s in servers))
    for server in servers:
        tool("export", "--clickhouse", server.url, folder)
    hosts = [s.rows("SELECT DISTINCT host FROM bpftrace_py.functions_local") for s in servers]
    assert sorted(map(len, hosts)) == [1, 2]
    assert servers[0].rows("SELECT covers FROM bpftrace_py.chunks_5m")
    for server in servers:
        check_same_reports(server.url, folder)


def test_mlflow_takes_the_spans(stack):
    port, home = free_port(), RIG / "receiver/bin"
    url = f"http://127.0.0.1:{port}"
    env = {
        **os.environ,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "0",
    }
    words = f"server --host=127.0.0.1 --port={port} --workers=1 --backend-store-uri=sqlite:///db"
    serve(stack, [home / "mlflow", *words.split()], port, env=env)
    header = {"OTEL_EXPORTER_OTLP_HEADERS": "x-mlflow-experiment-id=0"}
    assert "2 requests" in tool("export", "--otlp", url, served(), env={**env, **header}).message()
    edges = run([home / "python", "-c", SPANS, url, f"tr-{trace_id(0xAB)}"], env=env).stdout
    assert json.loads(edges) == [
        [f"{0xCD:016x}", "GET /orders/{id}"],
        ["GET /orders/{id}", "application (serves)"],
        ["GET /orders/{id}", "select"],
        ["GET /orders/{id}", "select"],
        ["application (serves)", "outer (serves)"],
        ["application (serves)", "waits (serves)"],
        ["outer (serves)", "inner (serves)"],
        ["outer (serves)", "inner (serves)"],
    ]
