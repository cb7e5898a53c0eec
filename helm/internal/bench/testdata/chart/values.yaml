version: "1"
replicas: 1
settings: {cluster.routing: all, http.compression: true, log.level: info}
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
