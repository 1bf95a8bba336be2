"""Kubernetes: its control plane on loopback, and one node in QEMU that reaches only given ports."""

import functools
import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

from attaching import target
from harness import run, wait_until, write
from rig import DIST, RIG, VERSION
from stores import free_port, serve

BIN = RIG / "kubernetes/bin"
GUEST = RIG / "guest-kubernetes"
HOST = "10.0.2.100"  # our loopback, from the node
PATIENCE = 600  # the emulator is slow

UNIT = """[Unit]
Wants=dbus.service
After=basic.target dbus.service
[Service]
ExecStart=/node.sh
StandardOutput=file:/dev/ttyS0
Delegate=yes
"""
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = {}
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "cni0",
    "ipam": {"type": "host-local", "subnet": "10.0.2.0/24", "rangeStart": "10.0.2.128"},
}


eventually = functools.partial(wait_until, timeout=PATIENCE, pause=2)


class Cluster:
    def __init__(self, stack):
        self.stack, self.port, self.token = stack, free_port(), secrets.token_hex()
        self.config = write("kubeconfig", self._config_for("127.0.0.1")).resolve()
        self.env = {**os.environ, "KUBECONFIG": str(self.config)}
        port, peer = free_port(), free_port()
        etcd = f"http://127.0.0.1:{port}"
        words = f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls=http://127.0.0.1:{peer}"
        serve(stack, [BIN / "etcd", "--unsafe-no-fsync", *words.split()], port)
        run(["openssl", "genrsa", "-out", "accounts.key"])
        write("tokens", f"{self.token},admin,admin,system:masters\n")
        words = f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={self.port} --cert-dir=certificates
            --advertise-address={HOST} --token-auth-file=tokens --authorization-mode=RBAC --allow-privileged
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/24
            --kubelet-preferred-address-types=Hostname"""
        serve(stack, [BIN / "kube-apiserver", *words.split()], self.port)
        probe = [BIN / "kubectl", "get", "--raw=/readyz"]
        eventually(lambda: not subprocess.run(probe, env=self.env, capture_output=True).returncode)
        for name, *more in (
            ("controller-manager", "--node-monitor-grace-period=10m"),
            ("scheduler",),
        ):
            words = f"--kubeconfig={self.config}", "--secure-port=0", "--leader-elect=false"
            self._start(name, [BIN / f"kube-{name}", *words, *more])

    def _start(self, name, words):
        script = f'exec "$@" >{name}.log 2>&1'
        self.stack.enter_context(target(["sh", "-c", script, "sh", *words], env=self.env))

    def _config_for(self, address):
        server = {"server": f"https://{address}:{self.port}", "insecure-skip-tls-verify": True}
        return json.dumps(
            {
                "clusters": [{"name": "a", "cluster": server}],
                "users": [{"name": "a", "user": {"token": self.token}}],
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "current-context": "a",
            }
        )

    def add_node(self, driver, ports):
        port = free_port()
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "port": port,
            "cgroupDriver": driver,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "runtimeRequestTimeout": "10m",
        }
        run(["cp", "-a", GUEST / "root", "root"])
        shutil.copy(Path(__file__).with_name("node.sh"), "root")
        shutil.copy(DIST / f"bpftrace-py-{VERSION}-x86_64.oci.tar", "root/images")
        write("root/kubelet.json", json.dumps(kubelet))
        write("root/kubeconfig", self._config_for(HOST))
        write("root/etc/machine-id", secrets.token_hex(16))
        write("root/etc/resolv.conf")
        write("root/etc/hosts", "127.0.0.1 localhost\n")
        write("root/etc/systemd/system/node.service", UNIT)
        write("root/etc/containerd/config.toml", CONTAINERD.format(json.dumps(driver == "systemd")))
        write("root/etc/cni/net.d/pods.conf", json.dumps(NETWORK))
        run(["mke2fs", "-q", "-t", "ext4", "-d", "root", "disk", "4G"])
        shutil.rmtree("root")
        network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:{port}"
        for own in self.port, *ports:
            network += f",guestfwd=tcp:{HOST}:{own}-cmd:nc -N 127.0.0.1 {own}"
        words = """qemu-system-x86_64 -cpu max -accel tcg,thread=single -m 4G -smp 2 -nographic -no-reboot
            -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1"""
        boot = "root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd systemd.unit=node.service"
        boot += " console=ttyS0 panic=-1 quiet mitigations=off"
        self._start(
            "node", [*words.split(), "-nic", network, "-kernel", GUEST / "vmlinuz", "-append", boot]
        )

    def tool(self, name, *words, **options):
        return run([BIN / name, *words], env=self.env, timeout=PATIENCE, **options).stdout

    def kubectl(self, *words, **options):
        return self.tool("kubectl", *words, **options)

    def ready_pod(self, *words):
        """None until there is one."""
        for pod in json.loads(self.kubectl("get", "pods", "-o=json", *words))["items"]:
            conditions = pod["status"].get("conditions", [])
            if any((one["type"], one["status"]) == ("Ready", "True") for one in conditions):
                return pod
        return None
