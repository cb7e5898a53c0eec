{{- range $role, $kind := dict "data" "StatefulSet" "coordinating" "Deployment" "dashboards" "Deployment" }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: apps/v1
kind: {{ $kind }}
{{ include "metadata" $part }}
spec:
  replicas: {{ $.Values.replicas }}
  {{- if eq $kind "StatefulSet" }}
  serviceName: {{ $.Release.Name }}-data
  {{- end }}
  selector:
    matchLabels: {{- include "labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "labels" $part | nindent 8 }}
      annotations:
        checksum/config: {{ include (print $.Template.BasePath "/config.yaml") $ | sha256sum | quote }}
    spec:
      containers:
      - name: search
        image: example.com/search:{{ $.Values.version }}
        ports:
        - {name: http, containerPort: 9200}
        envFrom:
        - secretRef: {name: {{ $.Release.Name }}-login}
        resources: {{- toYaml $.Values.resources | nindent 10 }}
        readinessProbe:
          httpGet: {path: /health, port: http}
        volumeMounts:
        - {name: config, mountPath: /etc/search}
      volumes:
      - name: config
        configMap: {name: {{ $.Release.Name }}-config}
{{- end }}
