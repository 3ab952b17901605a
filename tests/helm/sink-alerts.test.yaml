# For `promtool test rules`. Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [../../helm/files/sink-alerts.yaml]
evaluation_interval: 1m

tests:
  - name: A sink rolls its files, cannot write for a while, and is then gone
    interval: 1m
    input_series:
      - series: 'clipmill_sink_unwritten_seconds{job="clipmill-sink", instance="a"}'
        values: 0+60x5 0+60x5 0+60x20 0 stale
      - {series: 'clipmill_sink_lost_offsets_total{job="clipmill-sink", instance="a"}', values: 0x33 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="ClipmillSinkBehind"}', value: 1}]}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 55m, exp_samples: [{labels: '{alertname="ClipmillNoSink"}', value: 1}]}

  - name: A sink finds a gap before its first scrape, and another one later
    interval: 1m
    input_series:
      - {series: 'clipmill_sink_unwritten_seconds{job="clipmill-sink", instance="a"}', values: 0x120}
      - {series: 'clipmill_sink_lost_offsets_total{job="clipmill-sink", instance="a"}', values: 70x99 90x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: &lost [{labels: '{alertname="ClipmillSinkLostResults"}', value: 1}]}
      - {expr: *firing, eval_time: 70m, exp_samples: []}
      - {expr: *firing, eval_time: 101m, exp_samples: *lost}
