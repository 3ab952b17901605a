"""The guide to a second pass runs as written, through Kafka and a worker with three models."""

import json
import re
import shlex
from contextlib import closing

import pyarrow.parquet as pq

from devtools.places import ROOT
from tests.support.campaigns import clipmill
from tests.support.chat_server import ChatServer, completion, verdict
from tests.support.scripted import CAPTION, TAG

CHINESE = "一个红色的方块在白色的背景上，从画面的左边匀速滑动到画面的右边。"
ROBOT = {"primary_category": "robot", "sub_tags": {"scenes": "a kitchen", "actions": "pouring"}}


def answer(body):
    if "top_logprobs" in body:
        return verdict(0.8)
    if "response_format" not in body:
        return completion(CHINESE if "Translate" in json.dumps(body) else CAPTION)
    text = json.dumps(ROBOT if body["model"] == "large" else TAG)
    return completion(text, logprobs={"content": [{"token": text, "logprob": -1}]})


def test_each_pass_adds_to_the_clips_row(topics, workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/guides/second-pass.md").read_text()
    for text, name in re.findall(r"^```yaml\n(# (\S+)\n.*?)^```", guide, re.M | re.S):
        (tmp_path / name).write_text(text)
    (tmp_path / "clips.csv").write_text(f"url,job_id\n{workers.video},new\n")
    with closing(ChatServer()) as server:
        server.answer = answer
        remote = {"kind": "openai", "base_url": server.address, "family": "images"}
        main, *named = ({**remote, "model": name} for name in ("main", "judge", "large"))
        workers.start(command=["clipmill", "worker"], engine=main, models={each["model"]: each for each in named})
        jobs = len(topics.submit(workers.job("old")))
        for command in re.findall(r"^clipmill (.*)", guide, re.M):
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
