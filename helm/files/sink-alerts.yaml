# Prometheus rules for sinks that are scraped as the job "clipmill-sink". The chart puts its own job's name in.
# docs/reference/runbook.md has an entry for each.
groups:
  - name: clipmill-sink
    rules:
      - alert: ClipmillNoSink
        expr: absent(clipmill_sink_unwritten_seconds{job="clipmill-sink"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No sink has been running for 15 minutes.

      - alert: ClipmillSinkBehind
        # Three times --roll-seconds. The chart puts its own figure in.
        expr: clipmill_sink_unwritten_seconds{job="clipmill-sink"} > 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has held a result for {{ $value | humanizeDuration }} without writing it."

      - alert: ClipmillSinkLostResults
        # A sink finds the loss as it starts, before its first scrape, so increase() would miss it.
        expr: >-
          clipmill_sink_lost_offsets_total{job="clipmill-sink"} > 0
          unless clipmill_sink_lost_offsets_total{job="clipmill-sink"}
          == clipmill_sink_lost_offsets_total{job="clipmill-sink"} offset 1h
        labels: {severity: critical}
        annotations:
          summary: Retention deleted results before the sink had read them.
