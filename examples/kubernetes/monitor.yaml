# On every GPU node: an agent that only watches, and a monitor that serves the node's verdict to Prometheus.
# They take no GPU from other pods. docs/clusters.md says how to install this.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: workbench-monitor, namespace: workbench}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: workbench-monitor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: workbench-monitor}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7690"}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - operator: Exists
      runtimeClassName: nvidia # which heeds NVIDIA_VISIBLE_DEVICES
      hostPID: true # to name the processes on a GPU
      hostNetwork: true # for the node's own traffic, and so that `workbench --nodes` reaches port 7600
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: REGISTRY/workbench
          command: [workbench-agent]
          args: [--watch-only, "--node=$(NODE_NAME)", --sysfs=/host/sys, --history=/var/lib/workbench]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: WORKBENCH_KEY, value: /etc/workbench/cluster.key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYSLOG]} # for Xid errors in the kernel log
          resources:
            requests: {cpu: 20m, memory: 200Mi}
          volumeMounts:
            - {name: key, mountPath: /etc/workbench, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true} # Its folders' names give each pod's name.
            - {name: history, mountPath: /var/lib/workbench}
        - name: monitor
          image: REGISTRY/workbench
          command: [workbench]
          args: [monitor, --nodes=127.0.0.1, "--prometheus=0.0.0.0:7690", --json]
          env:
            - {name: WORKBENCH_KEY, value: /etc/workbench/cluster.key}
            - name: WORKBENCH_WEBHOOK
              valueFrom:
                secretKeyRef: {name: workbench, key: webhook, optional: true}
          ports:
            - {name: metrics, containerPort: 7690}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 20m, memory: 200Mi}
          volumeMounts:
            - {name: key, mountPath: /etc/workbench, readOnly: true}
      volumes:
        - {name: key, secret: {secretName: workbench, defaultMode: 256}} # 0400
        - {name: sys, hostPath: {path: /sys}}
        - {name: pod-logs, hostPath: {path: /var/log/pods}}
        - {name: history, hostPath: {path: /var/lib/workbench, type: DirectoryOrCreate}}
