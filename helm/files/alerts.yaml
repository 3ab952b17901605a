# Prometheus rules for workers that are scraped as the job "clipmill". The chart puts its own job's name in.
# docs/reference/runbook.md has an entry for each.
groups:
  - name: clipmill
    rules:
      - alert: ClipmillNoWorkers
        # A worker that fails its checks lives for seconds at a time, so only a running one counts.
        expr: absent(clipmill_phase{job="clipmill", phase="running"} == 1)
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: No worker has been running for an hour.

      - alert: ClipmillWorkerRestarting
        expr: changes(process_start_time_seconds{job="clipmill"}[2h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in two hours."

      - alert: ClipmillBrokerUnreachable
        expr: >-
          clipmill_broker_reachable{job="clipmill"} == 0
          and ignoring (phase) clipmill_phase{job="clipmill", phase="running"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka, or cannot commit."

      - alert: ClipmillEngineUnavailable
        expr: >-
          clipmill_engine_available{job="clipmill"} == 0
          and ignoring (phase) clipmill_phase{job="clipmill", phase="running"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for its remote engine."

      - alert: ClipmillStoreDown
        expr: max by (job) (clipmill_stores_down{job="clipmill"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A store or a local root is down, and its jobs wait.

      - alert: ClipmillJobsWaiting
        # No `for`: the worker has checked the outage against a witness already.
        expr: max by (job, source) (clipmill_waiting_for{job="clipmill"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "Jobs are waiting for {{ $labels.source }}."

      - alert: ClipmillNoProgress
        expr: >-
          clipmill_lag_offsets{job="clipmill"} > 0
          and sum without (code) (increase(clipmill_outcomes_total{job="clipmill"}[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has jobs to do and finishes none."

      - alert: ClipmillJobStuck
        expr: clipmill_oldest_pending_seconds{job="clipmill"} > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been running one job for {{ $value | humanizeDuration }}."

      - alert: ClipmillManyDeadLetters
        # Cancelled jobs are left out of the total too, or a large `cancel` would hide real failures.
        expr: >-
          (sum by (job, code) (increase(clipmill_outcomes_total{job="clipmill", code!="ok", code!="cancelled"}[15m])) > 10)
          / on (job) group_left
          sum by (job) (increase(clipmill_outcomes_total{job="clipmill", code!="cancelled"}[15m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of jobs end as {{ $labels.code }}."

      - alert: ClipmillJobsNearRetention
        expr: max by (job) (clipmill_backlog_age_seconds{job="clipmill"} / clipmill_retention_seconds{job="clipmill"}) > 0.7
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The oldest unfinished job has used {{ $value | humanizePercentage }} of the topic's retention."
