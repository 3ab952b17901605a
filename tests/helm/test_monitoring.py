"""The alert rules, the dashboard and the runbook. test_pod.py looks for their metrics in a running worker."""

import json
import re
import subprocess

import pytest
import yaml

from clipmill.errors import Code
from clipmill.services.catalogue import Metric
from devtools.monitoring import dashboard
from devtools.places import ROOT
from tests.support.chart import first, render
from tests.support.monitoring import ALERTS, SINK_ALERTS, alert_rules, dashboard_queries, named_series
from tests.support.programs import need

ALERT_TESTS = ROOT / "tests" / "helm" / "alerts.test.yaml"
SINK_ALERT_TESTS = ALERT_TESTS.with_name("sink-alerts.test.yaml")
ALL_ON = {"monitoring": {"podMonitor": True, "alerts": True, "dashboard": True}}


def promtool(*arguments):
    done = subprocess.run([need("promtool"), *arguments], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr


def check_rules(groups, folder):
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    promtool("check", "rules", folder / "rules.yaml")


@pytest.mark.parametrize(("rules", "cases"), [(ALERTS, ALERT_TESTS), (SINK_ALERTS, SINK_ALERT_TESTS)])
def test_each_alert_fires_when_it_should_and_not_otherwise(rules, cases):
    promtool("test", "rules", cases)
    fired = re.findall(r'alertname="(\w+)"', cases.read_text())
    assert set(fired) == {rule["alert"] for rule in alert_rules(rules)}


def test_the_splitter_and_the_sink_are_scraped_and_watched_apart_from_the_workers(tmp_path):
    sink = {"enabled": True, "url": "s3://a/b", "rollSeconds": 1_000_000}
    objects = render(ALL_ON | {"splitter": {"enabled": True}, "sink": sink}, "--namespace", "video")
    groups = first(objects, "PrometheusRule")["spec"]["groups"]
    check_rules(groups, tmp_path)
    monitors = {found["metadata"]["name"]: found["spec"] for found in objects if found["kind"] == "PodMonitor"}
    pods = {found["metadata"]["name"]: found["spec"]["template"] for found in objects if found["kind"] == "Deployment"}
    rules = {group["name"]: {rule["alert"]: rule["expr"] for rule in group["rules"]} for group in groups}
    assert rules.keys() == monitors.keys() == {"clipmill", "clipmill-splitter", "clipmill-sink"}
    for name, monitor in monitors.items():
        wanted = monitor["selector"]["matchLabels"].items()
        assert [each for each, pod in pods.items() if wanted <= pod["metadata"]["labels"].items()] == [name]
        assert set(re.findall(r'job="([^"]*)"', " ".join(rules[name].values()))) == {f"video/{name}"}
    assert "ClipmillJobsWaiting" in rules["clipmill-splitter"] and "ClipmillNoWorkers" not in rules["clipmill-splitter"]
    assert rules["clipmill-sink"]["ClipmillSinkBehind"].endswith("> 3000000")


def test_the_charts_rules_are_valid_and_look_only_at_its_own_workers(tmp_path):
    groups = first(render(ALL_ON, "--namespace", "video"), "PrometheusRule")["spec"]["groups"]
    check_rules(groups, tmp_path)
    rules = groups[0]["rules"]
    assert [rule["annotations"] for rule in rules] == [rule["annotations"] for rule in alert_rules()]
    selectors = re.findall(r"\{([^}]*)\}", " ".join(rule["expr"] for rule in rules))
    assert all(selector.startswith('job="video/clipmill"') for selector in selectors)


@pytest.mark.parametrize("values", [{"replicas": 0}, {"autoscaling": {"enabled": True, "minReplicas": 0}}])
def test_having_no_workers_is_no_alert_where_it_is_meant(values):
    rules = first(render(ALL_ON | values), "PrometheusRule")["spec"]["groups"][0]["rules"]
    assert {rule["alert"] for rule in alert_rules()} - {rule["alert"] for rule in rules} == {"ClipmillNoWorkers"}


def test_the_dashboards_queries_parse_and_the_chart_ships_it(tmp_path):
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "2m")}
        for number, query in enumerate(dashboard_queries())
    ]
    check_rules([{"name": "dashboard", "rules": rules}], tmp_path)
    [shipped] = [found for found in render(ALL_ON) if "grafana_dashboard" in found["metadata"]["labels"]]
    assert json.loads(shipped["data"]["clipmill.json"]) == dashboard()


def test_each_metric_in_a_query_has_a_selector_and_only_labels_that_exist():
    queries = " ".join([*dashboard_queries(), *(rule["expr"] for rule in alert_rules())])
    assert not re.findall(r"\b(?:clipmill_|vllm:|process_)\w+\b(?!\{)", queries)
    for name, selector in named_series():
        for label, value in re.findall(r'(\w+)!?="([^"]*)"', selector):
            if label != "job":
                [entry] = [metric.value for metric in Metric if name.startswith(metric.full_name)]
                assert label == entry.label and value in entry.values, (name, selector)


def test_the_runbook_has_one_entry_for_each_alert_and_each_error_code():
    runbook = (ROOT / "docs" / "reference" / "runbook.md").read_text()
    rules = alert_rules() + alert_rules(SINK_ALERTS)
    assert re.findall(r"(?m)^### (Clipmill\w+)$", runbook) == [rule["alert"] for rule in rules]
    assert sorted(re.findall(r"(?m)^\| `(\w+)` \|", runbook.partition("## Error codes")[2])) == sorted(Code)
    assert ALERTS.relative_to(ROOT).as_posix() in runbook
