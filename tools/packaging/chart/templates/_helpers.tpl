{{- define "selector" -}}
app.kubernetes.io/name: bpftrace-py
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "unprivileged" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "rules" -}}
[daemon]
spool-size = {{ .Values.spool.size }}
spool-group = 65532
{{- range $key, $value := .Values.labels }}
label = {{ $key }}={{ $value }}
{{- end }}
{{- if .Values.samples }}

[rule always]
all = yes
probes = sample
{{- end }}
{{- range $name, $keys := .Values.slow }}

[rule {{ $name }}]
{{- range $key, $values := merge (deepCopy $keys) (dict "slow" "500ms" "filter" "origin==user") }}
{{- range (kindIs "slice" $values | ternary $values (list $values)) }}
{{ $key }} = {{ . }}
{{- end }}
{{- end }}
{{- end }}

{{ .Values.rules }}
{{- end }}
