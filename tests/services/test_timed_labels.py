"""One recipe gives a long video its caption, speech and verified steps, on real Kafka and with real Whisper."""

import base64
import io
import itertools
import json
import re

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from clipmill.schema.timed import is_timed
from tests.support.campaigns import clipmill, write_jobs
from tests.support.chat_server import ChatServer, completion, verdict
from tests.support.recipes import write_recipe
from tests.support.speech import WHISPER, write_speech
from tests.support.timed import spans, timed

COLOURS = ("red", "green", "blue")
PICTURE = "color=red:s=64x64:r=5,drawbox=c=lime:t=fill:enable='gte(t,50)',drawbox=c=blue:t=fill:enable='gte(t,130)'"
SAID = {5: "The robot is ready to start.", 70: "Now the light is green.", 170: "Thank you for watching."}
TASKS = {
    "speech": {"transcribe": {"language": "en"}, "model": "speech"},
    "steps": {"prompt": "List the colours.", "events": {"choices": [*COLOURS]}, "verify": {"unsupported": "drop"}},
    "caption": {"prompt": "Describe it.", "reads": ["speech", "steps"], "video": True},
}
SAMPLING = {"fps": 1, "min_pair_tokens": 4, "max_pair_tokens": 4, "max_clip_tokens": 256}


def answer(body):
    """As a model that reads the frames and their times, but also puts one true step at a wrong time."""
    content = body["messages"][0]["content"]
    parts = [{"text": content}] if isinstance(content, str) else content
    text = "".join(part.get("text", "") for part in parts)
    jpegs = (base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts if "image_url" in part)
    seen = [COLOURS[np.asarray(Image.open(io.BytesIO(jpeg))).mean((0, 1)).argmax()] for jpeg in jpegs]
    if body.get("top_logprobs"):
        return verdict(0.9 if seen and all(f'"{colour}"' in text for colour in seen) else 0.1)
    if not (length := re.search(r"ends at (\S+) seconds", text)):
        read = re.findall(r'"text": "(.*?)"|It has ([^.]*)', text)
        return completion(f"It has {', '.join(''.join(each).rstrip('.') for each in read) or 'nothing'}.")
    times = [*map(float, re.findall(r"At (\S+) seconds:", text)), float(length[1])]
    changes = [n for n, colour in enumerate(seen) if n == 0 or seen[n - 1] != colour]
    events = [(times[first], times[stop], seen[first]) for first, stop in itertools.pairwise([*changes, len(seen)])]
    return completion(json.dumps(timed(*events, *[(30, 40, "red")] * ("blue" in seen))))


@pytest.fixture
def server():
    (server := ChatServer()).answer = answer
    yield server
    server.close()


def cues(path):
    with av.open(path) as file:
        return [(each.pts / 1000, (each.pts + each.duration) / 1000) for each in file.demux() if each.size]


def test_the_export_the_report_and_the_set_have_them_at_the_right_seconds(topics, workers, server, tmp_path):
    video = write_speech(workers.video.with_name("long.mp4"), 180, SAID, PICTURE)
    recipe = write_recipe(tmp_path, tasks=TASKS, sampling=SAMPLING)
    engine = {"kind": "openai", "base_url": f"{server.address}/v1", "model": "scripted", "family": "images"}
    clipmill(topics, "submit", write_jobs(tmp_path / "jobs.jsonl", [{"url": str(video), "job_id": "long"}]))
    worker = workers.start(command=["clipmill", "worker"], engine=engine, models={"speech": WHISPER}, recipe=recipe)
    topics.wait_for_outcomes(1, seconds=600)
    assert (worker.stop(), topics.dead_letters()) == (0, [])

    clipmill(topics, "export", tmp_path / "labels.parquet", "--where", "steps[2].text = 'green'")
    [row] = pq.read_table(tmp_path / "labels.parquet").to_pylist()
    steps, speech = row["steps"], row["speech"]
    assert ("windowed" in row["details.flags"], is_timed(steps), is_timed(speech)) == (True, True, True)
    assert [text for *_, text in spans(steps)] == [*COLOURS]
    assert [time for *span, _ in spans(steps) for time in span] == pytest.approx([0, 50, 50, 130, 130, 180], abs=1.1)
    assert [start for start, *_ in spans(speech)] == pytest.approx([*SAID], abs=0.5)
    assert all(word in each["text"] for word, each in zip(("ready", "green", "watching"), speech, strict=True))
    # Each window has read its own speech, and its own steps less the wrong one.
    assert re.findall(r"ready|light|watching|\bred|blue", row["caption"]) == [
        "ready",
        "red",
        "light",
        "watching",
        "blue",
    ]
    claims = json.loads(row["details.claims.steps"])
    assert [(each["start_seconds"], each["text"]) for each in claims if each["support"] < 0.5] == [(150, "red")]

    own = ["--set", f'sources.local_roots=["{video.parent}"]', "--set", "decode.processes=1"]
    clipmill(topics, "report", "--out", tmp_path / "report.html", *own)
    page = (tmp_path / "report.html").read_text()
    for task in ("steps", "speech"):
        [(length, lane)] = re.findall(
            rf'>{task}</p>\s*<svg class="lane timed" viewBox="0 0 (\S+) 1"(.*?)</svg>', page, re.S
        )
        drawn = [(float(start), float(end)) for start, end in re.findall(r'd="M(\S+) 0H(\S+?)V', lane)]
        assert (float(length), drawn) == (180, [each[:2] for each in spans(row[task])])

    clipmill(topics, "pack", tmp_path / "labels.parquet", "--out", tmp_path / "whole", "--format", "folder", *own)
    for task in ("steps", "speech"):
        assert cues(next(tmp_path.glob(f"whole/**/long.{task}.vtt"))) == [each[:2] for each in spans(row[task])]
    clipmill(
        topics,
        "pack",
        tmp_path / "labels.parquet",
        "--out",
        tmp_path / "cut",
        "--format",
        "folder",
        "--events",
        "steps",
        *own,
    )
    for path, (start, end, text) in zip(sorted(tmp_path.glob("cut/**/*.mp4")), spans(steps), strict=True):
        with av.open(path) as file:
            shown = [COLOURS[frame.to_ndarray(format="rgb24").mean((0, 1)).argmax()] for frame in file.decode(video=0)]
        assert (path.with_suffix(".txt").read_text().strip(), len(shown)) == (text, round(5 * (end - start)))
        assert shown.count(text) >= len(shown) - 5
