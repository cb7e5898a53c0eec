{{- define "miniflux.name" -}}
{{ .Release.Name }}-miniflux
{{- end }}

{{- define "miniflux.labels" -}}
app.kubernetes.io/name: miniflux
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* What the server and the migration have in common. */}}
{{- define "miniflux.container" -}}
name: miniflux
image: miniflux/miniflux:{{ .Chart.AppVersion }}
env:
- name: DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.database.secret }}, key: uri}
{{- end }}
