{{- range $role := list "data" "coordinating" "dashboards" }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: Service
{{ include "metadata" $part }}
spec:
  clusterIP: None
  selector: {{- include "labels" $part | nindent 4 }}
  ports:
  - {name: http, port: 9200, targetPort: http}
{{- end }}
