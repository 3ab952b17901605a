"""`estimate` agrees with a real run, and its ranges hold the truth."""

import json
import random
from collections import defaultdict

import pytest

from clipmill import Job
from clipmill.campaign import estimate
from clipmill.campaign.estimate_jobs import Cost, job_costs
from clipmill.campaign.estimate_speed import benchmark_speed
from clipmill.kafka import GroupMember
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from tests.support.campaigns import clipmill, publish_results, result
from tests.support.recipes import write_recipe
from tests.support.reels import flat, write_reel
from tests.support.videos import write_video

RECIPE = """
sampling: {min_pair_tokens: 4, max_pair_tokens: 16, max_clip_tokens: 32, window_seconds: 4}
context: [title]
skip: {black_share: {over: 0.5}}
tasks:
  kind: {prompt: Is it a cartoon, schema: {type: boolean}, generation: {max_tokens: 8}, checks: {attempts: 1}}
"""


def test_its_tokens_are_those_of_a_real_run(tmp_path, tiny_qwen):
    (recipe := tmp_path / "recipe.yaml").write_text(RECIPE)
    write_video(tmp_path / "a.mp4", frames=90, width=128, height=96)
    write_reel(tmp_path / "black.mp4", flat(30))
    (manifest := tmp_path / "clips.csv").write_text(
        f"url,end_frame,title\na.mp4,,A square that slides\na.mp4,29,\nblack.mp4,29,\n{tmp_path}/absent.mp4,,\n"
    )
    engine = ["kind=transformers", f"model={tiny_qwen}", "tensor_parallel_size=2"]
    options = ["--recipe", recipe, "--set=decode.processes=1", *(f"--set=engine.{each}" for each in engine)]
    found = json.loads(clipmill(None, "estimate", manifest, "--json", "--rate=0.5", *options).stdout)
    outcomes = map(json.loads, clipmill(None, "label", "--jobs", manifest, *options).stdout.splitlines())
    details = [outcome["details"] for outcome in outcomes if "details" in outcome]

    used = sum(each["usage"].get("prompt_tokens", 0) for each in details)
    assert found["prompt_tokens"]["value"] == pytest.approx(used, rel=0.1)
    seconds = sum(each["video"]["end_seconds"] - each["video"]["start_seconds"] for each in details)
    assert found["footage_hours"]["value"] * 3600 == pytest.approx(seconds, abs=0.01)
    assert (found["unreadable_by_code"], found["skipped_by_rule"]) == ({"source_not_found": 1}, {"black_share": 1})
    assert found["gpu_hours"] == pytest.approx(dict.fromkeys(["value", "low", "high"], 2 / 0.5 * 2 / 3600))


async def test_each_model_is_counted_apart_and_what_a_job_rules_out_costs_nothing(tmp_path):
    tasks = {
        "caption": {"given": "caption", "verify": {"model": "judge"}, "when": {"doubt": True}},
        "zh": {"prompt": "Translate.", "reads": ["caption"]},
    }
    recipe = load_recipe(write_recipe(tmp_path, tasks=tasks))
    remote = {"kind": "openai", "base_url": "http://127.0.0.1:9/v1"}
    judge = {**remote, "model": "google/gemma-3-27b-it"}
    settings = Settings(engine=remote, models={"judge": judge}, decode={"processes": 1})
    video, caption = str(write_video(tmp_path / "a.mp4", 4)), "A dog runs. It stops."
    jobs = [
        Job(url=url, end_frame=3, answers={"caption": caption, "doubt": url == video}) for url in (video, "absent.mp4")
    ]
    checked, unchecked = await job_costs(jobs, recipe, settings)
    assert checked.completion_tokens == {"engine": 200, "judge": 2}
    assert 2 * 4 * 256 < checked.prompt_tokens["judge"] < 2 * 4 * 300
    assert (unchecked.failure, unchecked.completion_tokens, unchecked.pixels) == (None, {"engine": 200}, 0)
    assert unchecked.prompt_tokens["engine"] < 30


def test_the_ranges_hold_the_truth_about_19_times_in_20():
    dice = random.Random(0)
    population = [0 if dice.random() < 0.05 else dice.uniform(2, 20) for _ in range(2000)]
    samples = [dice.sample(population, 200) for _ in range(300)]
    totals = [estimate.total(sample, 2000) for sample in samples]
    shares = [estimate.share(sample.count(0), 200, 2000) for sample in samples]
    for ranges, truth in ((totals, sum(population)), (shares, population.count(0) / 2000)):
        assert 0.9 < sum(found.low <= truth <= found.high for found in ranges) / 300 < 0.99
    assert estimate.share(0, 200, 10**6).high == pytest.approx(0.019, abs=0.001)


def test_the_fleets_rate_is_one_workers_and_larger_clips_widen_the_range(topics, monkeypatch):
    assert estimate._fleet_rate(topics.settings, 4) is None
    publish_results(topics, *(result(str(number)) for number in range(30)))
    times = [message.timestamp()[1] / 1000 for message in topics.read_all(topics.settings.results_topic)]
    monkeypatch.setattr(estimate, "group_members", lambda _: [GroupMember("", "", (0,))] * 2)
    rate = estimate._fleet_rate(topics.settings, 4)
    assert rate.clips_per_second == pytest.approx(30 / (max(times) - min(times)) / 2, rel=1e-3)
    # The fleet's clips have a third of these frames, and so 1,000 tokens where these have 2,000.
    larger = Cost(pixels=3 * 2 * 960 * 544, prompt_tokens=defaultdict(float, {MAIN: 2000}), video_tokens=1500)
    hours = estimate.gpu_hours([larger] * 2, 3600, rate)
    assert [each * rate.clips_per_second for each in (hours.low, hours.value, hours.high)] == pytest.approx([4, 8, 8])


def test_gpu_hours_and_their_price_follow_the_tokens_and_the_model(topics, tmp_path):
    write_video(tmp_path / "a.mp4", frames=100, fps=10, width=960, height=544)
    (manifest := tmp_path / "clips.csv").write_text("url\na.mp4\n")

    def found(*options):
        fixed = ["--json", "--price=2.5", "--set=decode.processes=1", "--set=engine.family=qwen3-vl"]
        return json.loads(clipmill(topics, "estimate", manifest, *fixed, *options).stdout)

    default, economy = found(), found("--recipe=economy", "--token-rate=18000")
    hybrid = found("--recipe=verified", "--set=engine.model=Qwen/Qwen3.6-35B-A3B-FP8")
    tokens = [each["computed_tokens"]["value"] for each in (default, economy, hybrid)]
    assert tokens == pytest.approx([6000, 2100, 6400], rel=0.05)
    seconds = [each["gpu_hours"]["value"] * 3600 for each in (default, economy, hybrid)]
    assert seconds[:2] == pytest.approx([4 / 3, 4 * tokens[1] / 18000], rel=0.05)
    assert seconds[2] < seconds[0] / 5
    assert default["cost"] == pytest.approx({name: 2.5 * hours for name, hours in default["gpu_hours"].items()})
    assert default["gpu_hours"]["low"] < default["gpu_hours"]["value"] < default["gpu_hours"]["high"]


@pytest.mark.parametrize(
    ("name", "text", "scaled_from", "ratio"),
    [
        ("Qwen/Qwen3.8-27B", {}, "Qwen3-VL-8B", 10.2 / 29.2),
        (
            "/models/8b-runs/mine",
            {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36},
            "Qwen3-VL-8B",
            1,
        ),
        ("Qwen/Qwen3-VL-30B-A3B-Instruct-4bit", {}, "Qwen3.5-35B-A3B-FP8", 1),
    ],
)
def test_another_models_speed_is_scaled_by_its_size(name, text, scaled_from, ratio):
    speed, model = benchmark_speed(name, {"text_config": text})
    assert model == scaled_from
    assert speed == pytest.approx(ratio * benchmark_speed(scaled_from, {})[0], rel=0.05)
    assert benchmark_speed("gpt-5", {}) is None


def test_a_pass_of_embeddings_costs_the_hours_of_its_own_one_gpu(tmp_path):
    write_video(tmp_path / "a.mp4", frames=4)
    (manifest := tmp_path / "clips.csv").write_text("url\na.mp4\nabsent.mp4\n")
    model = [f"--set=models.embedding.{each}" for each in ("kind=transformers", "model=siglip")]
    options = ["--json", "--recipe=embed", "--rate=0.5", "--set=decode.processes=1", *model]
    found = json.loads(clipmill(None, "estimate", manifest, *options).stdout)
    assert found["gpu_hours"]["value"] * 3600 == pytest.approx(2)
