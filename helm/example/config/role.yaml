---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: feedreader
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  - services
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - feeds.espalier.dev
  resources:
  - feedreaders
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - feeds.espalier.dev
  resources:
  - feedreaders/finalizers
  - feedreaders/status
  verbs:
  - update
