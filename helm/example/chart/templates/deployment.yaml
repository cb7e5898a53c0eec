apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "miniflux.name" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "miniflux.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "miniflux.labels" . | nindent 8 }}
      annotations:
        checksum/database: {{ quote .Values.database.checksum }}
        checksum/settings: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      containers:
      - {{- include "miniflux.container" . | nindent 8 }}
        envFrom:
        - secretRef: {name: {{ include "miniflux.name" . }}}
        readinessProbe:
          httpGet: {path: /healthcheck, port: 8080}
