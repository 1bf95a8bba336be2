apiVersion: v2
name: bpftrace-py
description: Samples of every Python on each node, and the slow requests of services that opt in
# make dist fills these in.
version: 0.0.0
appVersion: 0.0.0
kubeVersion: ">=1.30.0-0"
