"""A writer in the worker and a judge in `vllm serve`, through Kafka. The judge's server is killed on the way."""

import os
import signal
import string
import sys
from collections import Counter
from functools import partial

import pytest

from devtools.tiny_qwen import END_ID, VLLM_CPU_ARGS
from tests.support.monitoring import address_of, get, scrape
from tests.support.recipes import write_recipe
from tests.support.servers import free_port, running
from tests.support.topics import Topics, wait_for
from tests.support.videos import write_video
from tests.support.workers import Workers

KEY = "the-judges-key"
# Random weights rarely stop, so they are pushed to write twelve letters and then the end token.
LETTERS = {"min_tokens": 12, "logit_bias": {END_ID: 100, **dict.fromkeys(string.ascii_lowercase.encode(), 30)}}
RECIPE = {
    "sampling": {"min_pair_tokens": 4, "max_pair_tokens": 16},
    "tasks": {
        "tag": {"prompt": "Which?", "categories": {"cat": "a cat", "dog": "a dog"}},
        "caption": {"prompt": "Describe it.", "generation": LETTERS, "verify": {"model": "judge"}},
        **{
            f"of_{name}": {"prompt": "More.", "generation": LETTERS, "when": {"tag.primary_category": name}}
            for name in ("cat", "dog")
        },
    },
}


@pytest.mark.timeout(1800)
def test_killing_the_judges_server_loses_nothing_and_holds_up_no_other_job(broker, tiny_qwen, judge, tmp_path):
    port = free_port()
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", judge, "--served-model-name=tiny-judge"),
        *("--host=127.0.0.1", f"--port={port}", f"--api-key={KEY}", "--max-model-len=4096"),
        "--trust-request-mm-kwargs",
        *(f"--{name}".replace("_", "-") + ("" if v is True else f"={v}") for name, v in VLLM_CPU_ARGS.items()),
    ]
    serving = partial(running, command, f"http://127.0.0.1:{port}/health", tmp_path / "server.log")
    with Topics(broker.address) as topics, Workers(topics, tmp_path) as workers:
        video = str(write_video(workers.video.with_name("clip.mp4"), 40, fps=10))
        jobs = [{"job_id": f"judged-{n}", "url": video, "start_frame": n, "end_frame": n + 9} for n in range(12)]
        named = {"kind": "openai", "model": "tiny-judge", "family": "images", "base_url": f"http://127.0.0.1:{port}/v1"}
        worker = workers.start(
            command=["clipmill", "worker"],
            recipe=write_recipe(tmp_path, **RECIPE),
            engine__kind="transformers",
            engine__model=tiny_qwen,
            models={"judge": named},
            models__judge__api_key=KEY,
            pipeline__max_jobs=2,
            worker__defer_seconds=1,
            kafka__session_timeout_ms=45000,
        )
        with serving() as server:
            topics.submit(*jobs)
            wait_for(lambda: worker.poll() is not None or topics.results(), 500, "a first result")
            os.killpg(server.pid, signal.SIGKILL)
        worker.wait_for_event("the engine is unavailable")

        topics.submit({"job_id": "unjudged", "url": video, "tasks": ["tag"]})
        wait_for(lambda: "unjudged" in [result["job_id"] for result in topics.results()], what="the other job")
        address = address_of(worker)
        wait_for(lambda: scrape(address).value("clipmill_deferred_total"), what="a deferral")
        assert [scrape(address).value("clipmill_model_available", model=name) for name in ("engine", "judge")] == [1, 0]
        ready = get(f"{address}/readyz")
        assert (ready.status_code, "waiting for the model judge" in ready.text) == (200, True)
        assert len(topics.results()) < len(jobs)

        with serving():
            topics.wait_for_outcomes(len(jobs) + 1, 500)
        assert scrape(address).value("clipmill_model_tokens_total", model="judge") > 0
        assert (worker.stop(), topics.dead_letters(), KEY in worker.log()) == (0, [], False)
        results = topics.results()

    assert Counter(result["job_id"] for result in results) == Counter(["unjudged", *(job["job_id"] for job in jobs)])
    for result in (result for result in results if result["job_id"] != "unjudged"):
        details, category = result["details"], result["tag"]["primary_category"]
        assert [name for name in ("cat", "dog") if result[f"of_{name}"]] == [category]
        assert [claim["text"] for claim in details["claims"]["caption"]] == [result["caption"]]
        assert (details["written_by"], details["checked_by"]) == (
            {"caption": str(tiny_qwen)},
            {"caption": "tiny-judge"},
        )
