image:
  # Where you have pushed the image.
  repository: localhost/bpftrace-py
  tag: "" # the chart's own version
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Samples of every Python on the node. None is entered.
samples: true

# Services that opt in to having their slow requests explained. Their processes are entered.
# Each entry has keys of a rule, and `slow` and `filter` have these defaults:
#   shop: {namespace: shop, container: web, slow: 500ms, filter: origin==user}
slow: {}

# Any more rules, as in a file of /etc/bpftrace-py/conf.d.
rules: ""

# For every trace, such as {cluster: eu-1}.
labels: {}

spool:
  # On the node, so that what hasn't been sent outlasts the pod.
  hostPath: /var/spool/bpftrace-py-kubernetes
  size: 1GiB

# A sender for each entry. `secret` names a Secret whose keys are its variables, such as
# CLICKHOUSE_USER and CLICKHOUSE_PASSWORD, or OTEL_EXPORTER_OTLP_HEADERS.
#   store: {clickhouse: "https://clickhouse.example.org:8443", secret: clickhouse}
#   tracing: {otlp: "http://collector.monitoring:4318", env: {OTEL_EXPORTER_OTLP_COMPRESSION: gzip}}
export: {}

metrics:
  port: 9464
  # For the Prometheus Operator. The pods also have the usual prometheus.io annotations.
  podMonitor: false

resources:
  daemon:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 1Gi}
  sender:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {cpu: 500m, memory: 1Gi}
  metrics:
    requests: {cpu: 5m, memory: 8Mi}
    limits: {cpu: 100m, memory: 32Mi}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
