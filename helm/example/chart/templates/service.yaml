apiVersion: v1
kind: Service
metadata:
  name: {{ include "miniflux.name" . }}
spec:
  selector: {{- include "miniflux.labels" . | nindent 4 }}
  ports:
  - {port: 80, targetPort: 8080}
