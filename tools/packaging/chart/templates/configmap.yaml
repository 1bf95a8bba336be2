apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "selector" . | nindent 4 }}
data:
  daemon.ini: |
    {{- include "rules" . | nindent 4 }}
