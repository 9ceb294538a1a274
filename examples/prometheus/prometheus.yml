# Scrapes the monitor, and the agents that were given --prometheus :7691. Join it with your own configuration.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: workbench-monitor
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:7690"]
  - job_name: workbench-agent
    scrape_interval: 30s
    static_configs:
      - targets: ["gpu-1:7691", "gpu-2:7691"]
