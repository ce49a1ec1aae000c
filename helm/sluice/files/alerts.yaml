# Prometheus loads this file as it is. The chart puts its own job in place of job="sluice", and can
# replace the number that ends an expression.
groups:
  - name: sluice
    rules:
      - alert: SluiceNoRouter
        expr: absent(sluice_router_requests_in_flight{job="sluice"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No router of {{ $labels.job }} reports metrics.
          action: Check that routers run, and what Prometheus' page of targets says of them.

      - alert: SluiceNoWorkers
        # A router that knows no worker has no worker_up at all.
        expr: >-
          sluice_router_requests_in_flight{job="sluice"}
          unless on (job, instance) sluice_router_worker_up{job="sluice"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Router {{ $labels.instance }} has no worker that can serve.
          action: Read the workers' logs. If they serve, the router's log says why it cannot reach them.

      - alert: SluiceModelGone
        expr: >-
          max by (job, model_name) (max_over_time(sluice_num_requests_running{job="sluice"}[1h]))
          unless on (job, model_name) sluice_num_requests_running{job="sluice"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No worker serves {{ $labels.model_name }}, which one did within the hour.
          action: Unless you removed it, look for workers of that model that are unscheduled, loading or crashing.

      - alert: SluiceRequestsFailing
        expr: >-
          sum by (job) (rate(sluice_router_requests_total{job="sluice", outcome=~"error|unavailable"}[5m]))
          / sum by (job) (rate(sluice_router_requests_total{job="sluice", outcome!="refused"}[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of valid requests end with 429 or a server error."
          action: Add replicas if SluiceOverloaded fires too. Otherwise look up the status in the routers' request log.

      - alert: SluiceOverloaded
        expr: sum by (job) (rate(sluice_router_overloaded_requests_total{job="sluice"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} requests a second get 429."
          action: Add replicas, or slow the clients. A higher --max-queued-requests only makes them wait longer.

      - alert: SluiceSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (job, le)
          (rate(sluice_router_time_to_first_token_seconds_bucket{job="sluice"}[5m])))
          > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits {{ $value | humanizeDuration }} or more for its first token.
          action: Add replicas if the wait is in the queue. If it is in prefill, check the prompts' length and the cache's hits.

      - alert: SluiceSlowStreams
        expr: >-
          histogram_quantile(0.95, sum by (job, le)
          (rate(sluice_router_inter_token_latency_seconds_bucket{job="sluice"}[5m])))
          > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One gap in twenty between tokens lasts {{ $value | humanizeDuration }} or more.
          action: Lower --max-num-seqs or --max-num-batched-tokens and add replicas. `sluice plan` gives the hardware's limit.

      - alert: SluiceQueueStanding
        expr: avg by (job, model_name) (sluice_num_requests_waiting{job="sluice"}) > 8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} sequences wait at each replica of {{ $labels.model_name }}."
          action: Add replicas, or raise --max-num-seqs if the KV cache has room.

      - alert: SluicePreempting
        expr: >-
          sum by (job, model_name) (rate(sluice_num_preemptions_total{job="sluice"}[5m]))
          / sum by (job, model_name) (rate(sluice_request_success_total{job="sluice"}[5m]))
          > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sequences of {{ $labels.model_name }} are recomputed {{ $value | humanize }} times each.
          action: The KV cache is full. Enlarge it, set --kv-cache-dtype fp8, lower --max-num-seqs, or add replicas.

      - alert: SluiceWorkerDown
        # The wait is long because a worker is also down while it loads.
        expr: >-
          max by (job) (sum by (job, instance) (sluice_router_worker_state{job="sluice", state="down"}))
          > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Workers that routers know and that do not serve: {{ $value }}."
          action: Unless they are still loading, read the end of their logs. The routers' log says why each is down.

      - alert: SluiceWorkerEjected
        expr: sum by (job) (increase(sluice_router_worker_ejections_total{job="sluice"}[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A worker failed several sequences in a row, and was taken out of service.
          action: Find its address in the routers' log, read its own log, and restart it.

      - alert: SluiceFailoversRepeating
        # One lost worker or one hand-over leaves the window before the wait is over.
        expr: sum by (job) (increase(sluice_router_failovers_total{job="sluice"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Streams keep moving between replicas.
          action: Look for workers that run out of memory or stall. During a rollout, raise their drain timeout.

      - alert: SluiceDiscoveryFailing
        expr: sluice_router_discovery_sources_failing{job="sluice"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Router {{ $labels.instance }} cannot refresh its list of workers.
          action: Its log names the DNS name or file. Until that is mended, it finds no new worker.

      - alert: SluiceTargetDown
        expr: up{job="sluice"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.
          action: Check that the process runs, and that network policy and TLS let Prometheus in.
