"""The chart and kubectl debug, under a real kubelet and containerd."""

import base64
import json
from pathlib import Path

import pytest
from attaching import target
from cluster import BIN, HOST, PATIENCE, Cluster, eventually
from harness import write
from reading import calls_in, report, tool
from rig import DIST, PROGRAMS, VERSION
from stores import ClickHouse, in_turn, scripted
from test_otlp import OK, requests_in

# It passes the "restricted" standard, so it has a seccomp filter and isn't root.
CONFINED = {
    "runAsUser": 1000,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def start_shop(cluster):
    cluster.kubectl("create", "namespace", "shop")
    files = [f"--from-file={PROGRAMS / name}.py" for name in ("release", "own_servers")]
    cluster.kubectl("-n=shop", "create", "configmap", "programs", *files)
    common = {
        "image": "localhost/python",
        "imagePullPolicy": "Never",
        "args": ["/programs/release.py", "1"],
        "stdin": True,
        "securityContext": CONFINED,
        "volumeMounts": [{"name": "programs", "mountPath": "/programs"}],
    }
    spec = {
        "automountServiceAccountToken": False,
        "containers": [{"name": name, **common} for name in ("app", "other")],
        "volumes": [{"name": "programs", "configMap": {"name": "programs"}}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web-1"}, "spec": spec}
    eventually(lambda: "default" in cluster.kubectl("-n=shop", "get", "serviceaccounts"))
    cluster.kubectl("-n=shop", "apply", "-f=-", input=json.dumps(pod))


def run_in_shop(cluster, container, line):
    """Has release.py run a line, and returns the last that it printed."""

    def said():
        return cluster.kubectl("-n=shop", "logs", "web-1", "-c", container).splitlines()

    before = said().count("done")
    words = [BIN / "kubectl", "-n=shop", "attach", "-qi", "web-1", "-c", container]
    with target(words, env=cluster.env) as attached:
        print(line, file=attached.stdin, flush=True)
        eventually(lambda: said().count("done") > before)
    return said()[-2]


def check_debug(cluster):
    """As docs/kubernetes.md has it."""
    profile = write("root.json", '{"securityContext": {"runAsUser": 0}}')
    words = f"""-n=shop debug web-1 --target=other --container=tracer --profile=sysadmin --custom={profile}
        --image=localhost/bpftrace-py:{VERSION} --
        bpftrace-py --pid 1 --filter func==depth --events -idle,-gc --max-events 10 -o /proc/1/root/tmp/x.pftrace"""
    cluster.kubectl(*words.split())

    def state():
        pod = json.loads(cluster.kubectl("-n=shop", "get", "pod", "web-1", "-o=json"))
        return pod["status"].get("ephemeralContainerStatuses", [{"state": {}}])[0]["state"]

    eventually(lambda: {"running", "terminated"} & state().keys())
    eventually(lambda: "bpftrace-py:" in cluster.kubectl("-n=shop", "logs", "web-1", "-c=tracer"))
    run_in_shop(cluster, "other", "depth(9); depth(0)")
    assert eventually(lambda: state().get("terminated"))["exitCode"] == 0
    line = "import base64; print(base64.b64encode(open('/tmp/x.pftrace', 'rb').read()).decode())"
    Path("x.pftrace").write_bytes(base64.b64decode(run_in_shop(cluster, "other", line)))
    assert calls_in(report("x.pftrace")["rows"]) == {"depth": 10}


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_the_chart(stack, driver):
    store, receiver = ClickHouse(stack).start(), stack.enter_context(scripted(in_turn(OK)))
    cluster = Cluster(stack)
    cluster.add_node(driver, [store.port, receiver.server_port])
    start_shop(cluster)
    values = {
        "slow": {
            "shop": {"namespace": "shop", "container": "app", "slow": "100ms", "max-overhead": 100}
        },
        "labels": {"cluster": "test"},
        "export": {
            "store": {"clickhouse": f"http://{HOST}:{store.port}"},
            "tracing": {"otlp": f"http://{HOST}:{receiver.server_port}", "secret": "tracing"},
        },
    }
    chart = DIST / f"bpftrace-py-{VERSION}.tgz"
    secret = "--from-literal=OTEL_EXPORTER_OTLP_HEADERS=authorization=hunter2"
    cluster.kubectl("create", "secret", "generic", "tracing", secret)
    cluster.tool("helm", "lint", "--strict", chart)
    cluster.tool("helm", "install", "tracer", chart, "-f", write("values", json.dumps(values)))
    pod = eventually(cluster.ready_pod)
    eventually(lambda: cluster.ready_pod("-n=shop"))

    def ctl(*words):
        inside = "exec", pod["metadata"]["name"], "-c=daemon", "--"
        return json.loads(cluster.kubectl(*inside, "bpftrace-py", "ctl", "--json", *words))

    def processes():
        return {rule["name"]: rule["processes"] for rule in ctl("status")["rules"]}

    eventually(lambda: processes() == {"always": 2, "shop": 1})
    for container in "app", "other":
        run_in_shop(cluster, container, "work(20)")
    ctl("dump")

    scrape = f"""urlopen("http://{pod["status"]["podIP"]}:9464/metrics", timeout={PATIENCE}).read().decode()"""
    backlog = f"from urllib.request import urlopen; print([line[-2:] for line in {scrape}.splitlines() if line.startswith('bpftrace_py_export_backlog_files')])"
    eventually(lambda: run_in_shop(cluster, "other", backlog) == "[' 0', ' 0']")
    eventually(lambda: len(store.rows("SELECT DISTINCT labels FROM bpftrace_py.chunks")) == 3)

    labels = "namespace=shop", "pod=web-1", "cluster=test"
    ask = "--clickhouse", store.url, "--host=localhost", *(f"--label={one}" for one in labels)
    (route,) = report(*ask, "--by=route")["routes"]
    assert (route["name"], route["count"], route["errors"]) == ("GET /orders/{id}", 20, 1)
    assert "spin (release)" in tool("report", *ask, "--label=container_name=other", "-n0").stdout
    sent = requests_in(*(request.body for request in receiver.received))
    assert len(sent) == len(report(*ask, "--requests", "-n0")["requests"]) >= 2
    assert {(r["k8s.pod.name"], r["k8s.container.name"]) for r, _ in sent} == {("web-1", "app")}
    assert receiver.received[0].headers["authorization"] == "hunter2"

    check_debug(cluster)
    for namespace in "default", "shop":
        statuses = cluster.ready_pod(f"-n={namespace}")["status"]["containerStatuses"]
        assert {status["restartCount"] for status in statuses} == {0}
