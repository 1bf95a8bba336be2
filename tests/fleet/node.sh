#!/bin/bash
# Runs in the guest, under systemd. The node and its pods share the emulator's network.
set -eux
ip link set lo up
modprobe -a virtio_net bridge veth overlay
until ip link show eth0; do sleep 1; done
ip link add cni0 type bridge
ip link set eth0 master cni0 up
ip address add 10.0.2.15/24 dev cni0
ip link set cni0 up
ip route add default via 10.0.2.2

containerd --log-level warn &
until ctr version; do sleep 1; done
for image in /images/*.tar; do ctr --namespace k8s.io images import "$image"; done
exec kubelet --config /kubelet.json --kubeconfig /kubeconfig --hostname-override localhost --node-ip 10.0.2.15
