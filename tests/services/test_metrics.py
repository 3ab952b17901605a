"""The metrics say what happened, and their labels are those of the catalogue."""

import math
import subprocess
import time
from pathlib import Path

from prometheus_client import generate_latest

from clipmill.schema.failure import Diagnosis, Failure
from clipmill.schema.result import Result
from clipmill.services.metrics import Metrics
from clipmill.settings.kafka import KafkaSettings
from tests.support.monitoring import Scrape, address_of, scrape
from tests.support.programs import need
from tests.support.topics import wait_for

SAMPLE = Path(__file__).parents[1] / "samples" / "result-v1.json"
DAY = 86400


def own_series(metrics):
    samples = Scrape(generate_latest(metrics.registry).decode()).samples
    return {(sample.name, *sample.labels.values()) for sample in samples if sample.name.startswith("clipmill_")}


def test_no_outcome_adds_a_series():
    metrics, result = Metrics(), Result.model_validate_json(SAMPLE.read_bytes())
    before = own_series(metrics)
    result.details.flags, result.details.usage, result.details.timings = ["new"], {"new_tokens": 1}, {"new": 1}
    metrics.count(result)
    metrics.count(Failure(job_id="a", error=Diagnosis(code="new", message="")))
    assert own_series(metrics) == before
    assert ("clipmill_outcomes_total", "worker_crashed") in before


def test_a_workers_metrics_follow_its_jobs_and_its_topic(workers):
    topics = workers.topics
    jobs_topic = f"{topics.settings.jobs_topic}-of-a-week"
    topics.create(jobs_topic, topics.partitions, **{"retention.ms": str(7 * DAY * 1000)})
    topics.settings = KafkaSettings(**topics.settings.model_dump(exclude_unset=True) | {"jobs_topic": jobs_topic})
    workers.flag("hold")
    topics.submit(workers.job("hold-old"), timestamp=int((time.time() - 6 * DAY) * 1000))
    topics.submit(workers.job("plain"), workers.job("clamped", end_frame=5), b"not a job")
    address = address_of(workers.start())

    def settled():
        seen = scrape(address)
        outcomes = sum(sample.value for sample in seen.samples if sample.name == "clipmill_outcomes_total")
        in_engine = seen.value("clipmill_jobs_in_flight", step="engine")
        return outcomes == 3 and in_engine == 1 == seen.value("clipmill_lag_offsets") and seen

    seen = wait_for(settled)
    topics.wait_for_outcomes(3)
    details = [result["details"] for result in topics.results()]
    assert [seen.value("clipmill_outcomes_total", code=code) for code in ("ok", "invalid_job")] == [2, 1]
    assert seen.value("clipmill_flags_total", flag="range_clamped") == 1
    for kind in ("prompt", "cached", "completion"):
        assert seen.value("clipmill_tokens_total", kind=kind) == sum(one["usage"][f"{kind}_tokens"] for one in details)
    for stage in ("queue", "fetch", "decode", "render", "engine", "total"):
        spent = sum(one["timings"][stage] for one in details)
        assert math.isclose(seen.value("clipmill_stage_seconds_sum", stage=stage), spent)
        assert seen.value("clipmill_stage_seconds_count", stage=stage) == 2
    assert (seen.value("clipmill_partitions"), seen.value("clipmill_decoders")) == (3, 1)
    assert seen.value("clipmill_broker_reachable") == seen.value("clipmill_engine_available") == 1
    assert seen.value("clipmill_frame_bytes") > 0
    assert 0 < seen.value("clipmill_oldest_pending_seconds") < DAY
    assert 6 * DAY <= seen.value("clipmill_backlog_age_seconds") < 7 * DAY
    wait_for(lambda: scrape(address).value("clipmill_retention_seconds") == 7 * DAY)

    linted = subprocess.run([need("promtool"), "check", "metrics"], input=seen.text, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stderr

    workers.flag("hold", raised=False)
    wait_for(lambda: scrape(address).value("clipmill_backlog_age_seconds") == 0)
