apiVersion: v1
kind: Service
metadata:
  name: cache
spec:
  ports:
  - port: 6379
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cache
