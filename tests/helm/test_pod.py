"""From the chart's values to a caption: each pod runs with its own rendered command, environment and files."""

import json
import re
import subprocess
from contextlib import ExitStack, closing

import pyarrow.parquet
import pytest

from clipmill.kafka import describe_topic
from devtools.broker import free_port
from tests.support.chart import Pod, part, render
from tests.support.chat_server import ChatServer, Reply, completion
from tests.support.monitoring import SINK_ALERTS, get, named_metrics, scrape
from tests.support.reels import film, scene, write_reel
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


def end(process):
    print(process.log())
    if process.poll() is None:
        process.kill()
        process.wait()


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

    created = creator.run()
    assert created.startswith("Created ") and topics.settings.replays_topic in created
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
        end(worker)


def test_the_rendered_splitter_sink_and_pack_take_a_reel_to_a_training_set(topics, engine, tmp_path):
    engine.listing = Reply(body={"data": [{"id": MODEL}]})
    values = {
        "settings": {
            "kafka": topics.settings.model_dump(exclude_unset=True),
            "engine": {"kind": "openai", "model": MODEL, "base_url": f"{engine.address}/v1"},
            "sources": {"local_roots": ["/videos"]},
            "decode": {"processes": 1},
            "split": {"min_seconds": 0},
            "http": {"host": "127.0.0.1"},
        },
        "recipe": RECIPE,
        "volumes": [{"name": "videos", "persistentVolumeClaim": {"claimName": "videos"}}],
        "volumeMounts": [{"name": "videos", "mountPath": "/videos"}],
        "topics": {"create": True, "replicationFactor": 1},
        "splitter": {"enabled": True},
        "sink": {"enabled": True, "url": "/videos/results", "rollSeconds": 1},
        "pack": {"enabled": True, "labels": "/videos/results", "out": "/videos/set", "parts": 2},
    }
    values["pack"]["args"] = ["--shard-size", "1"]
    videos = tmp_path / "videos"

    objects = render(values)

    def pod(component, kind, **options):
        return Pod(part(objects, component) if component else objects, kind, tmp_path, **options)

    assert topics.settings.splitter.deferred_topic in pod("topics", "Job").run()
    reel = write_reel(videos / "reel.mp4", film(scene(1), 20) + film(scene(2), 20))
    services = {component: pod(component, "Deployment") for component in (None, "splitter", "sink")}
    with ExitStack() as stack:
        processes = []
        for component, service in services.items():
            # Each has a port of its own, as it would have an address.
            port = service.container["ports"][0]["containerPort"] = free_port()
            service.environment["CLIPMILL_HTTP__PORT"] = str(port)
            processes.append(WorkerProcess(service.command, service.environment, tmp_path / f"{component}.log"))
            stack.callback(end, processes[-1])
        for process in processes:
            process.wait_for_event("serving health and metrics")
        wait_for(lambda: all(probes(each) == {"startup", "readiness", "liveness"} for each in services.values()))
        sink_address = f"http://127.0.0.1:{port}"
        assert set(re.findall(r"clipmill_sink_\w+", SINK_ALERTS.read_text())) <= scrape(sink_address).names

        submit = ["clipmill", "submit", "--split", "-"]
        subprocess.run(submit, input=json.dumps({"url": str(reel)}), text=True, env=service.environment, check=True)
        wait_for(lambda: scrape(sink_address).value("clipmill_sink_results_total") == 2)

    for index in range(2):
        assert not (videos / "set" / "index.parquet").exists()
        pod("pack", "Job", index=index).run()
    assert pyarrow.parquet.read_metadata(videos / "set" / "index.parquet").num_rows == 2
