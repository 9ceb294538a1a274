# The least that `--launch kubernetes` needs. Bind the two roles to your own user in place of this service account.
apiVersion: v1
kind: Namespace
metadata:
  name: workbench
  labels:
    # The baseline level refuses IPC_LOCK, which RDMA needs, and the host access of monitor.yaml.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: workbench, namespace: workbench}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: workbench, namespace: workbench}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, deletecollection]
  # Why a pod does not start.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  # A WebSocket opens with `get`, and Kubernetes 1.35 checks `create` too.
  - apiGroups: [""]
    resources: [pods/attach, pods/portforward]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: workbench, namespace: workbench}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: workbench}
subjects:
  - {kind: ServiceAccount, name: workbench, namespace: workbench}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: workbench-nodes}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: workbench-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: workbench-nodes}
subjects:
  - {kind: ServiceAccount, name: workbench, namespace: workbench}
