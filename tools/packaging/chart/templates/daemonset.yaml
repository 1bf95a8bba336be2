apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "selector" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "selector" . | nindent 8 }}
      annotations:
        checksum/rules: {{ include "rules" . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
    spec:
      # To see the node's processes. Nothing here talks to the API server.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        seLinuxOptions: {type: spc_t}
      containers:
        - name: daemon
          {{- include "image" . | nindent 10 }}
          args: [daemon]
          env:
            - name: BPFTRACE_PY_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # BPF and uprobes; entering a process; opening another user's /proc/PID/mem. The last
              # lets the process that decodes events give up the first.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_OVERRIDE, CHECKPOINT_RESTORE]
            # Under a filter of its own, it couldn't read another process's, and so wouldn't enter it.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          resources: {{ toJson .Values.resources.daemon }}
          livenessProbe:
            exec: {command: [bpftrace-py, ctl, status]}
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 20
          volumeMounts:
            # As a file, since anyone may write a ConfigMap's folder, and the daemon refuses that.
            - {name: rules, mountPath: /etc/bpftrace-py/daemon.ini, subPath: daemon.ini, readOnly: true}
            - {name: spool, mountPath: /var/spool/bpftrace-py}
            - {name: run, mountPath: /run/bpftrace-py}
        - name: metrics
          {{- include "image" . | nindent 10 }}
          args: [metrics, "--listen=:{{ .Values.metrics.port }}"]
          securityContext:
            {{- include "unprivileged" . | nindent 12 }}
          resources: {{ toJson .Values.resources.metrics }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
            timeoutSeconds: 10
          # This fails unless the daemon is at work.
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
          volumeMounts:
            - {name: run, mountPath: /run/bpftrace-py, readOnly: true}
        {{- range $name, $to := .Values.export }}
        - name: export-{{ $name }}
          {{- include "image" $ | nindent 10 }}
          args:
            - export
            - --follow
            - /var/spool/bpftrace-py
            {{- range $key, $value := pick $to "otlp" "clickhouse" "retention" }}
            - {{ printf "--%s=%s" $key $value | quote }}
            {{- end }}
          {{- with $to.secret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          {{- with $to.env }}
          env:
            {{- range $key, $value := . }}
            - {name: {{ $key | quote }}, value: {{ $value | toString | quote }}}
            {{- end }}
          {{- end }}
          securityContext:
            {{- include "unprivileged" $ | nindent 12 }}
          resources: {{ toJson $.Values.resources.sender }}
          volumeMounts:
            - {name: spool, mountPath: /var/spool/bpftrace-py}
        {{- end }}
      volumes:
        - name: rules
          configMap: {name: {{ .Release.Name }}}
        - name: spool
          hostPath: {path: {{ .Values.spool.hostPath | quote }}, type: DirectoryOrCreate}
        - name: run
          emptyDir: {sizeLimit: 64Mi}
