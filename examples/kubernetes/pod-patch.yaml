# A strategic merge patch for `--pod-patch`. Keep the lines that your cluster needs.
spec:
  runtimeClassName: nvidia # where NVIDIA's runtime is not the default
  imagePullSecrets:
    - name: registry
  tolerations:
    - {key: dedicated, operator: Exists}
  hostNetwork: true # for RoCE on the node's own interfaces
  dnsPolicy: ClusterFirstWithHostNet
  containers:
    - name: agent
      securityContext:
        capabilities:
          add: [IPC_LOCK, SYSLOG] # RDMA, and Xid errors in the kernel log. This list replaces ours.
