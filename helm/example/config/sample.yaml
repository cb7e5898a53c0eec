apiVersion: feeds.espalier.dev/v1alpha1
kind: FeedReader
metadata:
  name: news
spec:
  database: news-database
  settings:
    POLLING_FREQUENCY: "30"
  extraObjects:
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: {{ .Release.Name }}-links
    data:
      home: http://{{ include "miniflux.name" . }}.{{ .Release.Namespace }}
---
apiVersion: v1
kind: Secret
metadata:
  name: news-database
stringData:
  uri: postgres://miniflux:example@postgres/miniflux
