# For `promtool test rules`. Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [../../helm/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: A busy worker, an idle one and one that takes long to load
    interval: 1m
    input_series:
      - &running {series: 'clipmill_phase{job="clipmill", instance="a", phase="running"}', values: 1x120}
      - &busy {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="ok"}', values: 0+100x120}
      - &behind {series: 'clipmill_lag_offsets{job="clipmill", instance="a"}', values: 5000x120}
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="video_unreadable"}', values: 0+2x120}
      - {series: 'clipmill_broker_reachable{job="clipmill", instance="a"}', values: 1x50 0x2 1x67}
      - {series: 'clipmill_oldest_pending_seconds{job="clipmill", instance="a"}', values: 90x120}
      - {series: 'clipmill_stores_down{job="clipmill", instance="a"}', values: 0x120}
      - {series: 'process_start_time_seconds{job="clipmill", instance="a"}', values: 1x20 2x99}
      - &old {series: 'clipmill_backlog_age_seconds{job="clipmill", instance="a"}', values: 500000x120}
      - {series: 'clipmill_retention_seconds{job="clipmill", instance="a"}', values: Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'clipmill_lag_offsets{job="clipmill", instance="idle"}', values: 0x120}
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="idle", code="ok"}', values: 7x120}
      - {series: 'clipmill_phase{job="clipmill", instance="loading", phase="running"}', values: 0x120}
      - {series: 'clipmill_broker_reachable{job="clipmill", instance="loading"}', values: 0x120}
      - {series: 'clipmill_engine_available{job="clipmill", instance="loading"}', values: 0x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: One bad job on a quiet topic
    interval: 1m
    input_series:
      - *running
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="invalid_job"}', values: 0x10 1x109}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: A worker that never gets past its start
    interval: 1m
    input_series:
      - {series: 'clipmill_phase{job="clipmill", instance="a", phase="running"}', values: 0x120}
      - {series: 'process_start_time_seconds{job="clipmill", instance="a"}', values: 1x19 2x19 3x19 4x60}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, code) (ALERTS{alertstate="firing"})', eval_time: 50m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ClipmillNoWorkers"}', value: 1}
          - {labels: '{alertname="ClipmillWorkerRestarting"}', value: 1}

  - name: The broker, the engine and a store go away in turn
    interval: 1m
    input_series:
      - *running
      - {series: 'clipmill_broker_reachable{job="clipmill", instance="a"}', values: 0x9 1x30}
      - {series: 'clipmill_engine_available{job="clipmill", instance="a"}', values: 1x9 0x9 1x20}
      - {series: 'clipmill_stores_down{job="clipmill", instance="a"}', values: 0x19 2x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="ClipmillBrokerUnreachable"}', value: 1}]}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="ClipmillEngineUnavailable"}', value: 1}]}
      - {expr: *firing, eval_time: 28m, exp_samples: [{labels: '{alertname="ClipmillStoreDown"}', value: 1}]}

  - name: Work stops
    interval: 1m
    input_series:
      - *running
      - *behind
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="ok"}', values: 0+100x10 1000x109}
      - {series: 'clipmill_oldest_pending_seconds{job="clipmill", instance="a"}', values: 0+60x120}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="ClipmillNoProgress"}', value: 1}]}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ClipmillNoProgress"}', value: 1}
          - {labels: '{alertname="ClipmillJobStuck"}', value: 1}

  - name: A fifth of the links have expired
    interval: 1m
    input_series:
      - *running
      - *busy
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="source_denied"}', values: 0+25x120}
    alert_rule_test:
      - alertname: ClipmillManyDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: clipmill, code: source_denied, severity: warning}
            exp_annotations: {summary: 20% of jobs end as source_denied.}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="ClipmillManyDeadLetters", code="source_denied"}', value: 1}]

  - name: Jobs of six days in a topic that keeps seven, which one worker does not know yet
    interval: 1m
    input_series:
      - *running
      - *old
      - {series: 'clipmill_retention_seconds{job="clipmill", instance="a"}', values: 604800x120}
      - {series: 'clipmill_backlog_age_seconds{job="clipmill", instance="0"}', values: 0x120}
      - {series: 'clipmill_retention_seconds{job="clipmill", instance="0"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="ClipmillJobsNearRetention"}', value: 1}]}

  - name: Two workers wait for one host, which then returns
    interval: 1m
    input_series:
      - *running
      - {series: 'clipmill_waiting_for{job="clipmill", instance="a", source="https://cdn.test"}', values: _x5 1x3 stale}
      - {series: 'clipmill_waiting_for{job="clipmill", instance="b", source="https://cdn.test"}', values: _x5 1x3 stale}
    alert_rule_test:
      - alertname: ClipmillJobsWaiting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: clipmill, source: "https://cdn.test", severity: warning}
            exp_annotations: {summary: "Jobs are waiting for https://cdn.test."}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="ClipmillJobsWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: A large submission is cancelled, which is no alert and hides none
    interval: 1m
    input_series:
      - *running
      - *busy
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="cancelled"}', values: 0+10000x120}
      - {series: 'clipmill_outcomes_total{job="clipmill", instance="a", code="engine_error"}', values: 0x40 0+25x79}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="ClipmillManyDeadLetters", code="engine_error"}', value: 1}]
