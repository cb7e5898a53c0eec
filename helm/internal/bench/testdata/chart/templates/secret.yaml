{{- $live := lookup "v1" "Secret" .Release.Namespace (print .Release.Name "-login") }}
apiVersion: v1
kind: Secret
{{ include "metadata" (dict "root" . "role" "login") }}
data:
  password: {{ ($live.data).password | default (randAlphaNum 24 | b64enc) }}
