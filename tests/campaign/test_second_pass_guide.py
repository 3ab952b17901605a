"""The guide to a second pass runs as written, through Kafka and workers with several models."""

import json
import re
import shlex
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from devtools.places import ROOT
from tests.support.campaigns import clipmill
from tests.support.chat_server import ChatServer, completion, verdict
from tests.support.scripted import CAPTION, TAG
from tests.support.videos import write_video

CHINESE = "一个红色的方块在白色的背景上，从画面的左边匀速滑动到画面的右边。"
ROBOT = {"primary_category": "robot", "sub_tags": {"scenes": "a kitchen", "actions": "pouring"}}
_, SEARCH, OTHER_PASSES = (ROOT / "docs/guides/second-pass.md").read_text().split("\n## ", 2)


def answer(body):
    if "top_logprobs" in body:
        return verdict(0.8)
    if "response_format" not in body:
        return completion(CHINESE if "Translate" in json.dumps(body) else CAPTION)
    text = json.dumps(ROBOT if body["model"] == "large" else TAG)
    return completion(text, logprobs={"content": [{"token": text, "logprob": -1}]})


def test_each_pass_adds_to_the_clips_row(topics, workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text, name in re.findall(r"^```yaml\n(# (\S+)\n.*?)^```", OTHER_PASSES, re.M | re.S):
        (tmp_path / name).write_text(text)
    (tmp_path / "clips.csv").write_text(f"url,job_id\n{workers.video},new\n")
    with closing(ChatServer()) as server:
        server.answer = answer
        remote = {"kind": "openai", "base_url": server.address, "family": "images"}
        main, *named = ({**remote, "model": name} for name in ("main", "judge", "large"))
        workers.start(command=["clipmill", "worker"], engine=main, models={each["model"]: each for each in named})
        jobs = len(topics.submit(workers.job("old")))
        for command in re.findall(r"^clipmill (.*)", OTHER_PASSES, re.M):
            topics.wait_for_outcomes(jobs)
            assert clipmill(topics, *shlex.split(command)).exit_code == 0
            jobs += command.startswith("submit")
        topics.wait_for_outcomes(jobs)
    assert (topics.dead_letters(), pq.read_table("good.parquet")["caption"].to_pylist()) == ([], [CAPTION])
    assert [bool(result["details"]["frames"]["indices"]) for result in topics.results()].count(False) == 1

    clipmill(topics, "export", "all.jsonl")
    rows = {row["job_id"]: row for row in map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())}
    old, details = rows["old"], rows["old"]["details"]
    assert (old["caption"], old["caption_zh"], old["tag"], rows["new"]["steps"]) == (CAPTION, CHINESE, ROBOT, None)
    assert (details["claims"]["caption"][0]["support"], details["checked_by"]) == (0.8, {"caption": "judge"})
    assert [details["origin"][task]["model"]["name"] for task in ("caption", "tag")] == ["main", "large"]


def drawn(path, shape, colour):
    def paint(number, width, height):
        getattr(ImageDraw.Draw(picture := Image.new("RGB", (width, height), "white")), shape)(
            (50, 50, 174, 174), colour
        )
        return np.asarray(picture)

    return write_video(path, 1, width=224, height=224, paint=paint)


def test_a_text_chooses_among_embedded_clips_and_only_those_get_captions(topics, workers, tmp_path, monkeypatch):
    """On SigLIP 2. The command that selects has no entry in `models`."""
    monkeypatch.chdir(tmp_path)
    shapes = {"square": ("rectangle", "blue"), "ball": ("ellipse", "red"), "copy": ("ellipse", "red")}
    clips = {name: drawn(workers.video.with_name(f"{name}.mp4"), *look) for name, look in shapes.items()}
    (tmp_path / "clips.csv").write_text("url,job_id\n" + "".join(f"{url},{name}\n" for name, url in clips.items()))
    commands = SEARCH.replace("a robot pours a drink", "a red circle").replace("--limit 5000", "--limit 1")
    with closing(ChatServer()) as server:
        server.answer = answer
        main = {"kind": "openai", "base_url": server.address, "family": "images", "model": "main"}
        workers.start(command=["clipmill", "worker"], engine=main, models=re.search("MODELS='(.*)'", SEARCH)[1])
        for command, outcomes in zip(re.findall(r"^clipmill (.*)", commands, re.M), [3, 3, 3, 4], strict=True):
            assert clipmill(topics, *shlex.split(command)).exit_code == 0
            topics.wait_for_outcomes(outcomes)
    assert "keeps 2 of 3" in (tmp_path / "report.html").read_text()
    clipmill(topics, "export", "all.parquet")
    rows = pq.read_table("all.parquet").to_pylist()
    assert {row["job_id"]: row["caption"] for row in rows} == {"square": None, "ball": None, "copy": CAPTION}
    assert [np.linalg.norm(row["embedding"]).round(2) for row in rows] == [1, 1, 1]


def test_a_worker_without_embeddings_imports_none_of_it(topics, workers, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with closing(ChatServer()) as server:
        server.answer = answer
        main = {"kind": "openai", "base_url": server.address, "family": "images", "model": "main"}
        worker = workers.start(command=["clipmill", "worker"], engine=main)
        topics.wait_for_outcomes(len(topics.submit(workers.job("a"))))
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", worker.log(), re.M))
    assert topics.results()[0]["caption"] == CAPTION and "kafka" in imported
    assert not imported & {"faiss", "torch", "transformers", "duckdb", "clipmill.labels.vectors"}
