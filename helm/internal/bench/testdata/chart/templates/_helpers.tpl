{{- define "labels" -}}
app.kubernetes.io/name: {{ .root.Chart.Name }}
app.kubernetes.io/instance: {{ .root.Release.Name }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "metadata" -}}
metadata:
  name: {{ printf "%s-%s" .root.Release.Name .role | trunc 63 | trimSuffix "-" }}
  labels: {{- include "labels" . | nindent 4 }}
{{- end }}
