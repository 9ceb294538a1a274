# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a sound cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'workbench_node_verdict{node="gpu-1", verdict="pass"}', values: 1x60}
      - {series: 'workbench_node_verdict{node="gpu-1", verdict="fail"}', values: 0x60}
      - {series: 'workbench_finding{node="gpu-1", gpu="0", code="power_throttle", severity="info"}', values: 1x60}
      - {series: 'workbench_gpu_xids_total{node="gpu-1", gpu="0"}', values: 2x60}
      - {series: workbench_monitor_last_round_seconds, values: 0+60x60}
      - {series: workbench_webhook_failed_posts_total, values: 0x30 1x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[1h])', eval_time: 60m, exp_samples: []}

  - name: an error on two GPUs is one alert, which outlasts a missed scrape and then clears
    interval: 1m
    input_series:
      - series: 'workbench_finding{node="gpu-7", gpu="3", code="xid", severity="error", action="replace"}'
        values: 1x4 stale 1x4 stale
      - series: 'workbench_finding{node="gpu-7", gpu="4", code="xid", severity="error", action="replace"}'
        values: 1x4 stale
    alert_rule_test:
      - alertname: GpuNodeFails
        eval_time: 5m
        exp_alerts:
          - exp_labels: {node: gpu-7, code: xid, action: replace, severity: critical}
            exp_annotations:
              summary: "gpu-7 fails: xid"
              description: "Action: replace. `workbench health --nodes gpu-7` has the evidence."
      - {alertname: GpuNodeFails, eval_time: 14m}

  - name: a warning must last
    interval: 1m
    input_series:
      - {series: 'workbench_finding{node="gpu-2", code="rdma_port", severity="warning", action="fix"}', values: 1x20}
    alert_rule_test:
      - {alertname: GpuNodeWarns, eval_time: 10m}
      - alertname: GpuNodeWarns
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: gpu-2, code: rdma_port, action: fix, severity: warning}
            exp_annotations:
              summary: "gpu-2 has a warning: rdma_port"
              description: "Action: fix. `workbench health --nodes gpu-2` has the evidence."

  - name: three nodes of four are many, and two are not
    interval: 1m
    input_series:
      - {series: 'workbench_node_verdict{node="a", verdict="fail"}', values: 1x10}
      - {series: 'workbench_node_verdict{node="b", verdict="fail"}', values: 1x10}
      - {series: 'workbench_node_verdict{node="c", verdict="fail"}', values: 0x5 1x5}
      - {series: 'workbench_node_verdict{node="c", verdict="pass"}', values: 1x5 0x5}
      - {series: 'workbench_node_verdict{node="d", verdict="pass"}', values: 1x10}
    alert_rule_test:
      - {alertname: ManyGpuNodesFail, eval_time: 4m}
      - alertname: ManyGpuNodesFail
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 3 nodes fail, a quarter of the cluster or more
              description: Look for what they share, such as power, cooling or a switch.

  - name: the first Xid counts
    interval: 1m
    input_series:
      - {series: 'workbench_gpu_xids_total{node="gpu-1", gpu="5"}', values: 0x5 1x20}
    alert_rule_test:
      - alertname: GpuXid
        eval_time: 7m
        exp_alerts:
          - exp_labels: {node: gpu-1, gpu: "5", severity: info}
            exp_annotations:
              summary: gpu-1 GPU 5 raised an Xid
              description: Many are a program's own fault. One that is the GPU's also fails its node.
      - {alertname: GpuXid, eval_time: 20m}

  - name: a monitor that hangs, and then is gone
    interval: 1m
    input_series:
      - {series: workbench_monitor_last_round_seconds, values: 0x20 stale}
    alert_rule_test:
      - {alertname: WorkbenchMonitorSilent, eval_time: 12m}
      - alertname: WorkbenchMonitorSilent
        eval_time: 18m
        exp_alerts: &silent
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: workbench monitor is not judging
              description: Until it is, no node's fault raises an alert.
      - {alertname: WorkbenchMonitorSilent, eval_time: 40m, exp_alerts: *silent}

  - name: a webhook that is down
    interval: 1m
    input_series:
      - {series: workbench_webhook_failed_posts_total, values: 0+1x15}
    alert_rule_test:
      - alertname: WorkbenchWebhookFails
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: workbench monitor cannot post to its webhook, description: Its log says why.}
