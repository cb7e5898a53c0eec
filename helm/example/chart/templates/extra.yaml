{{- /* A copy, since a template can change what it is given, and so what the other files render. */}}
{{- range .Values.extraObjects }}
---
{{ tpl . (dict "Release" (deepCopy $.Release)) }}
{{- end }}
