apiVersion: v1
kind: Secret
metadata:
  name: {{ include "miniflux.name" . }}
data:
  {{- $own := dict "CREATE_ADMIN" "1" "ADMIN_USERNAME" "admin" "ADMIN_PASSWORD" (randAlphaNum 24) "LISTEN_ADDR" "0.0.0.0:8080" }}
  {{- range $name, $value := merge $own (.Values.settings | default dict) }}
  {{ toJson $name }}: {{ b64enc $value | quote }}
  {{- end }}
