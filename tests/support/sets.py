"""Run `clipmill pack`, and read what it wrote."""

import json

import pyarrow.parquet as pq
import webdataset

from clipmill.schema.result import Result
from tests.support.campaigns import clipmill
from tests.support.packing import Played

ONE_DECODER = ("--set", "decode.processes=1")
IDS = ["../../etc/passwd", "a.b.c", "A.B.C", "视频 1", "__meta__", "x" * 1000, "plain-id_1", "test", "\n"]
TAGS = [
    {"primary_category": "robot", "sub_tags": {"scenes": "kitchen"}},
    {"primary_category": "physics", "sub_tags": {"physics_principles": ["Optical Phenomena"]}},
    {"primary_category": "<b>a|b</b>", "sub_tags": {}},
]


def write_labels(folder, results):
    (folder / "labels.jsonl").write_bytes(b"".join(result.to_json() + b"\n" for result in results))
    return folder / "labels.jsonl"


def pack(folder, results, *flags, out=None):
    return clipmill(None, "pack", write_labels(folder, results), "--out", out or folder / "out", *ONE_DECODER, *flags)


def changed(result, details=None, **fields):
    return Result(**result.model_dump() | fields | {"details": result.details.model_dump() | (details or {})})


def index(folder):
    return pq.read_table(folder / "out" / "index.parquet").to_pylist()


def lines(folder, name):
    return [json.loads(line) for line in (folder / "out" / name).read_text().splitlines()]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(clips, results):
    """`clips` gives each one's row, text and MP4 file."""
    clips = [(Result.model_validate_json(row["result"]), text, Played(video).numbers) for row, text, video in clips]
    expected = [(one, one.caption, [*range(one.start_frame, one.end_frame + 1)]) for one in results]
    assert sorted(clips, key=lambda clip: clip[0].job_id) == sorted(expected, key=lambda clip: clip[0].job_id)


def by_webdataset(shards):
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode()
    return [(sample["json"], sample["txt"], sample["mp4"]) for sample in samples]
