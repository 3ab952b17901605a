"""From the chart's values to a caption: each pod runs with its own rendered command, environment and files."""

from contextlib import closing

import pytest

from clipmill.kafka import describe_topic
from devtools.broker import free_port
from tests.support.chart import Pod, render
from tests.support.chat_server import ChatServer, Reply, completion
from tests.support.monitoring import get, named_metrics, scrape
from tests.support.scripted import CAPTION
from tests.support.topics import headers_of, wait_for
from tests.support.videos import write_video
from tests.support.workers import WorkerProcess

MODEL = "Qwen/Qwen3-VL-8B-Instruct"
PROMPT = 'Say {{ what }} "happens". 请用中文描述。'
RECIPE = f"extends: default\ntasks:\n  tag: null\n  caption:\n    prompt: '{PROMPT}'\n"


@pytest.fixture
def engine():
    with closing(ChatServer()) as server:
        server.listing, server.answer = Reply(503), lambda body: completion(CAPTION)
        yield server


def probes(pod):
    """The probes that pass."""
    ports = {port["name"]: port["containerPort"] for port in pod.container["ports"]}
    gets = {name: pod.container[f"{name}Probe"]["httpGet"] for name in ("startup", "readiness", "liveness")}
    return {name for name, at in gets.items() if get(f"http://127.0.0.1:{ports[at['port']]}{at['path']}").is_success}


def test_the_rendered_pods_create_the_topics_label_a_clip_pass_their_probes_and_replay(topics, engine, tmp_path):
    port = free_port()
    objects = render(
        {
            "settings": {
                "kafka": topics.settings.model_dump(exclude_unset=True),
                "engine": {"kind": "openai", "model": MODEL, "base_url": f"{engine.address}/v1"},
                "sources": {"local_roots": ["/videos"]},
                "decode": {"processes": 1},
                "pipeline": {"backoff_seconds": 0.05},
                "http": {"host": "127.0.0.1", "port": port},
            },
            "recipe": RECIPE,
            "envFrom": [{"secretRef": {"name": "engine"}}],
            "volumes": [{"name": "videos", "persistentVolumeClaim": {"claimName": "videos"}}],
            "volumeMounts": [{"name": "videos", "mountPath": "/videos"}],
            "topics": {"create": True, "replicationFactor": 1},
            "replay": {"enabled": True, "args": ["--code", "source_not_found"]},
        }
    )
    secrets = {"engine": {"CLIPMILL_ENGINE__API_KEY": "a key"}}
    creator, pod, replayer = (Pod(objects, kind, tmp_path, secrets) for kind in ("Job", "Deployment", "CronJob"))
    videos = tmp_path / "videos"

    assert creator.run() == f"Created {topics.settings.replays_topic}.\n"
    assert describe_topic(topics.settings, topics.settings.replays_topic).config["cleanup.policy"] == "compact"

    worker = WorkerProcess(pod.command, pod.environment, tmp_path / "log")
    try:
        worker.wait_for_event("waiting for the engine")
        assert probes(pod) == {"liveness"}
        engine.listing = Reply(body={"data": [{"id": MODEL}]})
        wait_for(lambda: probes(pod) == {"startup", "readiness", "liveness"})

        topics.submit({"url": str(write_video(videos / "a.mp4", frames=4))}, {"url": str(videos / "late.mp4")})
        topics.wait_for_outcomes(2)
        [result], [letter] = topics.results(), topics.dead_letters()
        assert (result["caption"], "tag" in result) == (CAPTION, False)
        _, headers, body = engine.posts[-1]
        assert (headers["Authorization"], body["messages"][0]["content"][-1]["text"]) == ("Bearer a key", PROMPT)
        assert headers_of(letter)["clipmill.error.code"] == "source_not_found"
        assert {name for name in named_metrics() if "vllm:" not in name} <= scrape(f"http://127.0.0.1:{port}").names

        write_video(videos / "late.mp4", frames=4)
        assert replayer.run().startswith("Replayed 1 ")
        wait_for(lambda: len(topics.results()) == 2)
        assert worker.stop() == 0
    finally:
        print(worker.log())
        if worker.poll() is None:
            worker.kill()
            worker.wait()
