apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shop.name" . }}
data:
  version: {{ .Values.version | quote }}
  database: {{ .Values.database | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "shop.name" . }}
stringData:
  password: {{ randAlphaNum 24 | quote }}
