"""The Grafana dashboard, and the table of docs/reference/metrics.md."""

from typing import Any

from clipmill.services.catalogue import Metric

_JOB = 'job=~"$job"'
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_WIDTH, _HEIGHT, _COLUMNS = 8, 8, 3


def metrics_reference() -> str:
    lines = ["", "| Metric | Type | Label | Meaning |", "| --- | --- | --- | --- |"]
    for metric in Metric:
        entry = metric.value
        label = f"`{entry.label}`: {', '.join(entry.values)}".removesuffix(": ") if entry.label else ""
        lines.append(f"| `{metric.full_name}` | {entry.kind} | {label} | {entry.meaning} |")
    return "\n".join(lines) + "\n"


def _now(name: str, match: str = "") -> str:
    return f"{name}{{{_JOB}{match and ', ' + match}}}"


def _sum(name: str, match: str = "", by: str = "") -> str:
    return f"sum by ({by}) ({_now(name, match)})"


def _rate(name: str, match: str = "", by: str = "") -> str:
    return f"sum by ({by}) (rate({_now(name, match)}[$__rate_interval]))"


def _time_in(stage: str) -> str:
    return _rate("clipmill_stage_seconds_sum", f'stage="{stage}"')


def _tokens(kind: str) -> str:
    return _rate("clipmill_tokens_total", f'kind="{kind}"')


_RESULTS = _rate("clipmill_outcomes_total", 'code="ok"')
_OUTCOMES = _rate("clipmill_outcomes_total")
_LAG = _sum("clipmill_lag_offsets")
_DECODERS = _sum("clipmill_decoders")

# Each row's panels: title, unit, and queries by legend.
_ROWS = {
    "Progress": [
        ("Results", "ops", {"results": _RESULTS}),
        ("Dead letters", "ops", {"{{code}}": _rate("clipmill_outcomes_total", 'code!="ok"', "code") + " > 0"}),
        (
            "Flagged results",
            "percentunit",
            {"{{flag}}": f"{_rate('clipmill_flags_total', by='flag')} / scalar({_RESULTS}) > 0"},
        ),
        ("Lag", "short", {"offsets": _LAG}),
        ("Time left at this rate", "s", {"time left": f"{_LAG} / ({_OUTCOMES} > 0)"}),
        (
            "Oldest job",
            "s",
            {
                "running for": f"max({_now('clipmill_oldest_pending_seconds')})",
                "in the topic for": f"max({_now('clipmill_backlog_age_seconds')})",
                "retention": f"min({_now('clipmill_retention_seconds')} < Inf)",
            },
        ),
    ],
    "What is the limit?": [
        (
            "Store or decoding: share of the decoders' time",
            "percentunit",
            {"fetching": f"{_time_in('fetch')} / {_DECODERS}", "decoding": f"{_time_in('decode')} / {_DECODERS}"},
        ),
        (
            "Rendering or the GPU: where requests are",
            "short",
            {
                "rendering": _time_in("render"),
                "waiting for the GPU": _sum("vllm:num_requests_waiting"),
                "on the GPU": _sum("vllm:num_requests_running"),
            },
        ),
        ("Jobs in flight", "short", {"{{step}}": _sum("clipmill_jobs_in_flight", by="step")}),
        (
            "Time per stage, mean",
            "s",
            {
                "{{stage}}": f"{_rate('clipmill_stage_seconds_sum', by='stage')}"
                f" / {_rate('clipmill_stage_seconds_count', by='stage')}"
            },
        ),
        (
            "Time per stage, 95th percentile",
            "s",
            {"{{stage}}": f"histogram_quantile(0.95, {_rate('clipmill_stage_seconds_bucket', by='stage, le')})"},
        ),
        ("Frames in memory", "bytes", {"{{instance}}": _now("clipmill_frame_bytes")}),
    ],
    "Engine": [
        ("Tokens", "cps", {"{{kind}}": _rate("clipmill_tokens_total", by="kind")}),
        (
            "Caches",
            "percentunit",
            {
                "prefix hits": f"{_tokens('cached')} / {_tokens('prompt')}",
                "KV cache in use": f"max({_now('vllm:kv_cache_usage_perc')})",
            },
        ),
        ("Requests pre-empted for want of KV cache", "ops", {"pre-empted": _rate("vllm:num_preemptions_total")}),
    ],
    "Workers": [
        ("Workers by phase", "short", {"{{phase}}": _sum("clipmill_phase", by="phase")}),
        ("Partitions", "short", {"{{instance}}": _now("clipmill_partitions")}),
        (
            "Waiting for",
            "short",
            {
                "workers without the broker": f"sum(1 - {_now('clipmill_broker_reachable')})",
                "workers without an engine": f"sum(1 - {_now('clipmill_engine_available')})",
                "stores down": f"max({_now('clipmill_stores_down')})",
            },
        ),
    ],
}


def _panel(title: str, unit: str, queries: dict[str, str]) -> dict[str, Any]:
    return {
        "type": "timeseries",
        "title": title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "expr": query.replace("sum by () ", "sum"), "legendFormat": legend}
            for number, (legend, query) in enumerate(queries.items())
        ],
    }


def dashboard() -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    top = 0
    for heading, row in _ROWS.items():
        panels.append({"type": "row", "title": heading, "gridPos": {"x": 0, "y": top, "w": 24, "h": 1}})
        for number, panel in enumerate(row):
            line, column = divmod(number, _COLUMNS)
            place = {"x": column * _WIDTH, "y": top + 1 + line * _HEIGHT, "w": _WIDTH, "h": _HEIGHT}
            panels.append(_panel(*panel) | {"gridPos": place})
        top = place["y"] + _HEIGHT
    jobs = {"query": "label_values(clipmill_phase, job)", "datasource": _SOURCE, "refresh": 2}
    return {
        "uid": "clipmill",
        "title": "clipmill",
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {
            "list": [
                {"name": "datasource", "type": "datasource", "query": "prometheus"},
                {"name": "job", "type": "query", **jobs},
            ]
        },
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, start=1)],
    }
