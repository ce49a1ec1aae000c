global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # One job for routers and workers: dashboards and alerts take a job for a cluster.
  - job_name: sluice
    dns_sd_configs:
      - {names: [router], type: A, port: 8000, refresh_interval: 5s}
      - {names: [worker], type: A, port: 9000, refresh_interval: 5s}
