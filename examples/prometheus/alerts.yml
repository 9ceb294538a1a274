# Alerts on the series of `workbench monitor`. It already holds a fault that comes and goes, so a verdict needs no `for`.
# max_over_time keeps an alert up while the monitor restarts.
groups:
  - name: workbench
    rules:
      - alert: GpuNodeFails
        expr: max by (node, code, action) (max_over_time(workbench_finding{severity="error", node!=""}[2m]))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} fails: {{ $labels.code }}"
          description: "Action: {{ $labels.action }}. `workbench health --nodes {{ $labels.node }}` has the evidence."

      - alert: GpuNodeWarns
        expr: max by (node, code, action) (max_over_time(workbench_finding{severity="warning", node!=""}[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has a warning: {{ $labels.code }}"
          description: "Action: {{ $labels.action }}. `workbench health --nodes {{ $labels.node }}` has the evidence."

      - alert: ManyGpuNodesFail
        expr: >-
          sum(workbench_node_verdict{verdict="fail"}) >= 3
          and sum(workbench_node_verdict{verdict="fail"}) / sum(workbench_node_verdict) >= 0.25
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes fail, a quarter of the cluster or more"
          description: Look for what they share, such as power, cooling or a switch.

      - alert: GpuXid
        expr: increase(workbench_gpu_xids_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} GPU {{ $labels.gpu }} raised an Xid"
          description: Many are a program's own fault. One that is the GPU's also fails its node.

      - alert: WorkbenchMonitorSilent
        expr: absent(workbench_monitor_last_round_seconds) or time() - workbench_monitor_last_round_seconds > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: workbench monitor is not judging
          description: Until it is, no node's fault raises an alert.

      - alert: WorkbenchWebhookFails
        expr: >-
          increase(workbench_webhook_failed_posts_total[15m]) > 5
          or increase(workbench_webhook_dropped_changes_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: workbench monitor cannot post to its webhook
          description: Its log says why.
