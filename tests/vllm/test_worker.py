"""The main job: real Kafka, a worker process, and real vLLM at TP=4."""

import math
import string

import psutil
import pytest

from benchmarks.throughput import counts
from clipmill.clip import Span
from clipmill.engines import describe_model
from clipmill.pipeline import planner_for
from clipmill.recipes import load_recipe
from clipmill.settings.engine import EngineSettings
from clipmill.settings.sources import DecodeSettings, SourceSettings
from clipmill.video import DecoderPool
from devtools.tiny_qwen import END_ID, VLLM_CPU_ARGS
from tests.support.monitoring import address_of, named_metrics, scrape
from tests.support.recipes import write_recipe
from tests.support.schemas import published
from tests.support.topics import Topics, headers_of, wait_for
from tests.support.videos import write_video
from tests.support.workers import Workers

# Random weights rarely stop, so they are pushed to write twelve letters and then the end token.
TWELVE_LETTERS = {
    "min_tokens": 12,
    "max_tokens": 32,
    "logit_bias": {END_ID: 100, **dict.fromkeys(string.ascii_lowercase.encode(), 30)},
}
SIZE = {"size": {"means": "how big", "choices": ["small", "large"]}}
COUNT = {
    "type": "object",
    "properties": {"count": {"type": "integer", "minimum": 0, "maximum": 9}},
    "required": ["count"],
    "additionalProperties": False,
}
RECIPE = {
    "sampling": {"max_clip_tokens": 8, "min_pair_tokens": 4, "max_pair_tokens": 16, "window_seconds": 2},
    "tasks": {
        "caption": {"prompt": "Describe it.", "generation": TWELVE_LETTERS},
        "tag": {"prompt": "Which?", "categories": {name: {"means": name, "sub_tags": SIZE} for name in ("cat", "dog")}},
        "people": {"prompt": "How many?", "schema": COUNT},
        "中文": {"prompt": "Translate.", "reads": ["caption"], "language": "Chinese", "generation": TWELVE_LETTERS},
        "essay": {"prompt": "Write at length.", "generation": {"min_tokens": 4, "max_tokens": 4}},
    },
}
PASSING = ["caption", "tag", "people", "中文"]


@pytest.fixture(scope="module")
def run(broker, tiny_qwen, tmp_path_factory):
    """One worker labels these jobs and is stopped; the tests look at what it left."""
    with Topics(broker.address) as topics, Workers(topics, tmp_path_factory.mktemp("run")) as workers, counts.shared():
        video = str(write_video(workers.video.with_name("six-seconds.mp4"), 60, fps=10))
        broken = workers.video.with_name("broken.mp4")
        broken.write_bytes(workers.video.read_bytes()[:300])
        topics.submit(
            {"job_id": "first", "url": video, "end_frame": 19, "tasks": PASSING, "metadata": {"shard": 7}},
            {"job_id": "second", "url": video, "start_seconds": 2, "end_seconds": 4, "run_types": PASSING},
            {"job_id": "long", "url": video, "tasks": PASSING},
            {"job_id": "broken", "url": str(broken), "tasks": PASSING},
            {"job_id": "malformed", "url": video, "start_fram": 3},
            {"job_id": "cut off", "url": video, "end_frame": 19, "tasks": ["tag", "essay"]},
        )
        workers.recipe = write_recipe(workers.folder, **RECIPE)
        worker = workers.start(
            command=["clipmill", "worker"],
            recipe=workers.recipe,
            engine__model=tiny_qwen,
            engine__args=VLLM_CPU_ARGS | {"scheduler_cls": counts.SCHEDULER},
            pipeline__canary=False,
            kafka__session_timeout_ms=45000,
        )
        wait_for(lambda: worker.poll() is not None or len(topics.outcomes()) == 6, 500, "six outcomes")
        assert worker.poll() is None, worker.log()
        workers.children = worker.children(recursive=True)
        workers.titles = [" ".join(child.cmdline()) for child in workers.children]
        workers.metrics = scrape(address_of(worker))
        workers.counts = counts.read()
        workers.status = worker.stop()
        workers.results = {result["job_id"]: result for result in topics.results()}
        workers.letters = {headers["clipmill.job_id"]: headers for headers in map(headers_of, topics.dead_letters())}
        yield workers


def test_the_model_runs_on_four_ranks_by_default_and_sigterm_leaves_no_process(run):
    assert sum("Worker_TP" in title for title in run.titles) == 4
    assert run.status == 0
    _, alive = psutil.wait_procs(run.children, timeout=60)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_the_ranks_share_the_encoding_of_a_video(run):
    # These videos have two pairs of frames. Sent whole, the first would keep one rank busy and three idle.
    assert run.counts["busiest_encoder_tokens"] <= run.counts["encoded_tokens"] / 2


def test_each_job_has_one_outcome_that_is_valid_under_the_schemas(run):
    assert list(run.topics.settle().values()) == [1] * 6
    assert run.results.keys() == {"first", "second", "long"}
    for result in run.results.values():
        published("result").validate(result)
        assert len(result["caption"]) == len(result["中文"]) == 12
        assert result["tag"]["sub_tags"]["size"] in ("small", "large")
        assert result["people"]["count"] in range(10)
    for headers in run.letters.values():
        published("dead-letter").validate(headers)


def test_results_follow_their_own_frames(run):
    first, second = run.results["first"], run.results["second"]
    assert first["metadata"] == {"shard": 7}
    assert (second["start_frame"], second["end_frame"]) == (20, 39)
    assert second["details"]["frames"]["indices"] == [20, 26, 33, 39]
    assert first["details"]["confidence"] != second["details"]["confidence"]


def test_a_broken_video_a_malformed_job_and_a_cut_off_answer_are_dead_letters(run):
    codes = {job_id: headers["clipmill.error.code"] for job_id, headers in run.letters.items()}
    assert codes == {"broken": "video_unreadable", "malformed": "invalid_job", "cut off": "answer_invalid"}
    assert "'start_frame'" in run.letters["malformed"]["clipmill.error.message"]
    assert "cut off at 4 tokens" in run.letters["cut off"]["clipmill.error.message"]
    assert "primary_category" in run.letters["cut off"]["clipmill.partial_answers"]


def test_a_long_clip_is_labelled_in_windows_and_summarised(run):
    details = run.results["long"]["details"]
    assert [(window["start_frame"], window["end_frame"]) for window in details["windows"]] == [
        (0, 19),
        (20, 39),
        (40, 59),
    ]
    assert details["windows"][1]["answers"]["caption"] == run.results["second"]["caption"]
    # Three tasks for each of three windows, two summaries, and the translation.
    assert details["usage"]["requests"] == 12


async def test_confidence_equals_a_direct_computation(run, tiny_qwen, reference):
    result, recipe = run.results["first"], load_recipe(run.recipe)
    budget = planner_for(recipe, describe_model(EngineSettings(model=str(tiny_qwen))))
    async with DecoderPool(SourceSettings(), DecodeSettings(processes=1), read_anything=True) as pool:
        clip = await pool.decode(result["url"], Span(0, 19), budget)
    # The constraint allows no spaces, and leaves one choice: between the first letters of the two names.
    odds = {
        name: math.exp(reference(clip, recipe.tasks["tag"].text, f'{{"primary_category":"{name[0]}')[1][-1])
        for name in ("cat", "dog")
    }
    expected = odds[result["tag"]["primary_category"]] / sum(odds.values())
    assert result["details"]["confidence"]["tag"] == pytest.approx(expected, abs=0.001)


def test_every_metric_that_the_dashboard_and_the_alerts_name_is_exported(run):
    assert named_metrics() <= run.metrics.names
    assert run.metrics.value("vllm:generation_tokens_total") > 0
