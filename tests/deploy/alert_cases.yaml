# For `promtool test rules`. Series have a sample a minute, and a check without exp_alerts
# expects silence.
rule_files: [../../helm/sluice/files/alerts.yaml]
tests:
  - name: Routers vanish after ten minutes
    interval: 1m
    input_series:
      - series: sluice_router_requests_in_flight{job="sluice"}
        values: 0x10 stale
      - series: sluice_router_requests_in_flight{job="other"}
        values: 0x30
    alert_rule_test:
      - {alertname: SluiceNoRouter, eval_time: 10m}
      - {alertname: SluiceNoRouter, eval_time: 15m}
      - alertname: SluiceNoRouter
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: sluice, severity: critical}
            exp_annotations:
              summary: No router of sluice reports metrics.
              action: Check that routers run, and what Prometheus' page of targets says of them.

  - name: One router loses its workers, one keeps one of two
    interval: 1m
    input_series:
      - series: sluice_router_requests_in_flight{job="sluice", instance="a"}
        values: 0x20
      - series: sluice_router_worker_up{job="sluice", instance="a", replica="0"}
        values: 1x4 0x15
      - series: sluice_router_requests_in_flight{job="sluice", instance="b"}
        values: 0x20
      - series: sluice_router_worker_up{job="sluice", instance="b", replica="0"}
        values: 0x20
      - series: sluice_router_worker_up{job="sluice", instance="b", replica="1"}
        values: 1x20
    alert_rule_test:
      - {alertname: SluiceNoWorkers, eval_time: 6m}
      - alertname: SluiceNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: sluice, instance: a, severity: critical}
            exp_annotations:
              summary: Router a has no worker that can serve.
              action: Read the workers' logs. If they serve, the router's log says why it cannot reach them.

  - name: A router has never found a worker
    interval: 1m
    input_series:
      - series: sluice_router_requests_in_flight{job="sluice", instance="a"}
        values: 0x20
    alert_rule_test:
      - {alertname: SluiceNoWorkers, eval_time: 1m}
      - alertname: SluiceNoWorkers
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: sluice, instance: a, severity: critical}
            exp_annotations:
              summary: Router a has no worker that can serve.
              action: Read the workers' logs. If they serve, the router's log says why it cannot reach them.

  - name: One model goes, while the pod of another is replaced
    interval: 1m
    input_series:
      - series: sluice_num_requests_running{job="sluice", instance="a", model_name="large"}
        values: 0x10 stale
      - series: sluice_num_requests_running{job="sluice", instance="b", model_name="small"}
        values: 0x10 stale
      - series: sluice_num_requests_running{job="sluice", instance="c", model_name="small"}
        values: _x13 0x80
    alert_rule_test:
      - {alertname: SluiceModelGone, eval_time: 15m}
      - {alertname: SluiceModelGone, eval_time: 75m}
      - alertname: SluiceModelGone
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: sluice, model_name: large, severity: warning}
            exp_annotations:
              summary: No worker serves large, which one did within the hour.
              action: Unless you removed it, look for workers of that model that are unscheduled, loading or crashing.

  - name: Two in a hundred fail, and then twenty, amid invalid requests
    interval: 1m
    input_series:
      - series: sluice_router_requests_total{job="sluice", outcome="ok"}
        values: 0+98x20 2040+80x20
      - series: sluice_router_requests_total{job="sluice", outcome="error"}
        values: 0+2x20 50+10x20
      - series: sluice_router_requests_total{job="sluice", outcome="unavailable"}
        values: 0x20 10+10x20
      - series: sluice_router_requests_total{job="sluice", outcome="refused"}
        values: 0+1000x41
    alert_rule_test:
      - {alertname: SluiceRequestsFailing, eval_time: 20m}
      - alertname: SluiceRequestsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: sluice, severity: critical}
            exp_annotations:
              summary: 20% of valid requests end with 429 or a server error.
              action: Add replicas if SluiceOverloaded fires too. Otherwise look up the status in the routers' request log.

  - name: One burst of 429, and later two a second
    interval: 1m
    input_series:
      - series: sluice_router_overloaded_requests_total{job="sluice"}
        values: 0x4 500x15 620+120x20
    alert_rule_test:
      - {alertname: SluiceOverloaded, eval_time: 6m}
      - {alertname: SluiceOverloaded, eval_time: 11m}
      - {alertname: SluiceOverloaded, eval_time: 20m}
      - alertname: SluiceOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: 2 requests a second get 429.
              action: Add replicas, or slow the clients. A higher --max-queued-requests only makes them wait longer.

  - name: First tokens come within 5 s, and then a tenth take 5 to 10 s
    interval: 1m
    input_series:
      - series: sluice_router_time_to_first_token_seconds_bucket{job="sluice", le="5"}
        values: 0+100x20 2090+90x20
      - series: sluice_router_time_to_first_token_seconds_bucket{job="sluice", le="10"}
        values: 0+100x41
      - series: sluice_router_time_to_first_token_seconds_bucket{job="sluice", le="+Inf"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: SluiceSlowFirstToken, eval_time: 20m}
      - {alertname: SluiceSlowFirstToken, eval_time: 28m}
      - alertname: SluiceSlowFirstToken
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: One request in twenty waits 7.5s or more for its first token.
              action: Add replicas if the wait is in the queue. If it is in prefill, check the prompts' length and the cache's hits.

  - name: Gaps stay within 0.25 s, and then a tenth last 0.25 to 0.5 s
    interval: 1m
    input_series:
      - series: sluice_router_inter_token_latency_seconds_bucket{job="sluice", le="0.25"}
        values: 0+100x20 2090+90x20
      - series: sluice_router_inter_token_latency_seconds_bucket{job="sluice", le="0.5"}
        values: 0+100x41
      - series: sluice_router_inter_token_latency_seconds_bucket{job="sluice", le="+Inf"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: SluiceSlowStreams, eval_time: 20m}
      - {alertname: SluiceSlowStreams, eval_time: 28m}
      - alertname: SluiceSlowStreams
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: One gap in twenty between tokens lasts 375ms or more.
              action: Lower --max-num-seqs or --max-num-batched-tokens and add replicas. `sluice plan` gives the hardware's limit.

  - name: A queue that clears, and then one that stands
    interval: 1m
    input_series:
      - series: sluice_num_requests_waiting{job="sluice", replica="0", model_name="large"}
        values: 90x8 0x4 30x20
      - series: sluice_num_requests_waiting{job="sluice", replica="1", model_name="large"}
        values: 90x8 0x4 10x20
      - series: sluice_num_requests_waiting{job="sluice", replica="2", model_name="small"}
        values: 3x40
    alert_rule_test:
      - {alertname: SluiceQueueStanding, eval_time: 8m}
      - {alertname: SluiceQueueStanding, eval_time: 20m}
      - alertname: SluiceQueueStanding
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: sluice, model_name: large, severity: warning}
            exp_annotations:
              summary: 20 sequences wait at each replica of large.
              action: Add replicas, or raise --max-num-seqs if the KV cache has room.

  - name: One model preempts each sequence twice, and another seldom
    interval: 1m
    input_series:
      - series: sluice_num_preemptions_total{job="sluice", model_name="large"}
        values: 0+200x20
      - series: sluice_request_success_total{job="sluice", model_name="large"}
        values: 0+100x20
      - series: sluice_num_preemptions_total{job="sluice", model_name="small"}
        values: 0+5x20
      - series: sluice_request_success_total{job="sluice", model_name="small"}
        values: 0+100x20
    alert_rule_test:
      - {alertname: SluicePreempting, eval_time: 9m}
      - alertname: SluicePreempting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: sluice, model_name: large, severity: warning}
            exp_annotations:
              summary: Sequences of large are recomputed 2 times each.
              action: The KV cache is full. Enlarge it, set --kv-cache-dtype fp8, lower --max-num-seqs, or add replicas.

  - name: Two routers see one worker that never loads
    interval: 1m
    input_series:
      - series: sluice_router_worker_state{job="sluice", instance="a", replica="0", state="down"}
        values: 1x40
      - series: sluice_router_worker_state{job="sluice", instance="b", replica="1", state="down"}
        values: 1x40
      - series: sluice_router_worker_state{job="sluice", instance="b", replica="0", state="serving"}
        values: 1x40
    alert_rule_test:
      - {alertname: SluiceWorkerDown, eval_time: 29m}
      - alertname: SluiceWorkerDown
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: "Workers that routers know and that do not serve: 1."
              action: Unless they are still loading, read the end of their logs. The routers' log says why each is down.

  - name: One ejection
    interval: 1m
    input_series:
      - series: sluice_router_worker_ejections_total{job="sluice", replica="0"}
        values: 0x4 1x30
    alert_rule_test:
      - {alertname: SluiceWorkerEjected, eval_time: 4m}
      - {alertname: SluiceWorkerEjected, eval_time: 20m}
      - alertname: SluiceWorkerEjected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: A worker failed several sequences in a row, and was taken out of service.
              action: Find its address in the routers' log, read its own log, and restart it.

  - name: One worker dies, and much later one every five minutes
    interval: 1m
    input_series:
      - series: sluice_router_failovers_total{job="sluice"}
        values: 0x4 80x24 81x4 82x4 83x4 84x4 85x4
    alert_rule_test:
      - {alertname: SluiceFailoversRepeating, eval_time: 14m}
      - {alertname: SluiceFailoversRepeating, eval_time: 21m}
      - {alertname: SluiceFailoversRepeating, eval_time: 29m}
      - alertname: SluiceFailoversRepeating
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: sluice, severity: warning}
            exp_annotations:
              summary: Streams keep moving between replicas.
              action: Look for workers that run out of memory or stall. During a rollout, raise their drain timeout.

  - name: Lookups fail briefly, and then for good
    interval: 1m
    input_series:
      - series: sluice_router_discovery_sources_failing{job="sluice", instance="a"}
        values: 1x3 0x5 1x20
    alert_rule_test:
      - {alertname: SluiceDiscoveryFailing, eval_time: 3m}
      - {alertname: SluiceDiscoveryFailing, eval_time: 15m}
      - alertname: SluiceDiscoveryFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: sluice, instance: a, severity: warning}
            exp_annotations:
              summary: Router a cannot refresh its list of workers.
              action: Its log names the DNS name or file. Until that is mended, it finds no new worker.

  - name: One target of this job is down, and one of another
    interval: 1m
    input_series:
      - series: up{job="sluice", instance="a"}
        values: 0x20
      - series: up{job="sluice", instance="b"}
        values: 1x20
      - series: up{job="other", instance="c"}
        values: 0x20
    alert_rule_test:
      - {alertname: SluiceTargetDown, eval_time: 9m}
      - alertname: SluiceTargetDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sluice, instance: a, severity: warning}
            exp_annotations:
              summary: Prometheus cannot scrape a.
              action: Check that the process runs, and that network policy and TLS let Prometheus in.
