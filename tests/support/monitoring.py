"""Look at a worker as Kubernetes and Prometheus do, and at what the dashboard and the alert rules ask of it."""

import json
import re
from dataclasses import dataclass

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from devtools.places import ROOT

ALERTS = ROOT / "helm" / "files" / "alerts.yaml"
SINK_ALERTS = ALERTS.with_name("sink-alerts.yaml")
DASHBOARD = ROOT / "helm" / "files" / "dashboard.json"


def address_of(worker):
    worker.wait_for_event("serving health and metrics")
    return f"http://127.0.0.1:{worker.events('serving health and metrics')[0]['port']}"


def get(url):
    return httpx.get(url, trust_env=False, timeout=60)


@dataclass
class Scrape:
    text: str

    def __post_init__(self):
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def value(self, name, **labels):
        [value] = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        return value


def scrape(address):
    return Scrape(get(f"{address}/metrics").raise_for_status().text)


def alert_rules(file=ALERTS):
    return [rule for group in yaml.safe_load(file.read_text())["groups"] for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def named_series():
    """`(metric, what stands in its braces)` for each selector. Every selector has braces, since it names the job."""
    queries = [rule["expr"] for rule in alert_rules()] + dashboard_queries()
    return {found for query in queries for found in re.findall(r"([A-Za-z_:][\w:]*)\{([^}]*)\}", query)}


def named_metrics():
    """Less the one that has a sample only during an outage."""
    return {name for name, _ in named_series()} - {"clipmill_waiting_for"}
