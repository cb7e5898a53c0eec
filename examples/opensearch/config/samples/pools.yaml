# A cluster of pools alone. A change reaches hot, then warm, and the managers last.
apiVersion: examples.espalier.dev/v1alpha1
kind: OpenSearch
metadata:
  name: metrics
spec:
  version: 3.5.0
  dataNodes:
    replicas: 0
  nodePools:
    - name: managers
      roles: [cluster_manager]
      storage:
        size: 1Gi
    - name: hot
      roles: [data, ingest]
      resources:
        cpu: "4"
        memory: 16Gi
      storage:
        size: 200Gi
      settings:
        node.attr.temperature: hot
    - name: warm
      roles: [data]
      replicas: 2
      storage:
        size: 2Ti
      settings:
        node.attr.temperature: warm
