apiVersion: v1
kind: ConfigMap
{{ include "metadata" (dict "root" . "role" "config") }}
data:
  search.yml: |
    {{- toYaml .Values.settings | nindent 4 }}
