"""Embeddings pass through every source and format whole, and only those of one model are compared."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipmill import labels
from clipmill.errors import ConfigError
from clipmill.labels import neighbours
from clipmill.labels.reading import open_labels
from clipmill.labels.second_pass import chosen_clips
from clipmill.labels.selection import Selection
from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.settings import Settings
from tests.quality.outcomes import measured
from tests.support.campaigns import clipmill, result, write_jobs
from tests.support.vectors import embedded, turned, unit

FAILURE = {"job_id": "failed", "url": "/a.mp4", "error": {"code": "video_unreadable", "message": "no frames"}}
ROWS = [
    embedded("a", [0.6, -0.8, 0.00001, 0], metadata={"embedding": [1, 2]}),
    result("plain"),
    embedded("b", turned(30), alone=True),
]
VECTORS = {row["job_id"]: row.get("embedding") for row in ROWS}


def exported(source, out, *options):
    clipmill(None, "export", out, "--from", source, *options)
    return out


def lines(path):
    return {row["job_id"]: row for row in map(json.loads, path.read_text().splitlines())}


@pytest.fixture(params=["jsonl", "parquet"])
def source(request, tmp_path):
    return lambda rows: exported(write_jobs(tmp_path / "in.jsonl", rows), tmp_path / f"source.{request.param}")


def test_json_lines_keep_every_digit(tmp_path):
    rows = [*ROWS, embedded("long", turned(1)) | {"embedding": [0.1234567890123456, 1, 0, 0]}]
    out = exported(write_jobs(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl")
    assert lines(out) == {row["job_id"]: row for row in rows}


def test_parquet_has_a_fixed_size_list_of_float32_which_is_read_back_whole(source, tmp_path):
    table = pq.read_table(out := exported(source(ROWS), tmp_path / "out.parquet"))
    assert table.schema.field("embedding").type == pa.list_(pa.float32(), 4)
    assert table.filter(table["embedding"].is_null())["job_id"].to_pylist() == ["plain"]
    back = lines(exported(out, tmp_path / "back.jsonl"))
    assert {job_id: row.get("embedding") for job_id, row in back.items()} == VECTORS
    assert back["a"]["metadata"] == {"embedding": [1, 2]}
    assert back["b"]["details"]["embedded_by"] == {"embedding": {"name": "siglip", "revision": "r1"}}


def test_a_file_that_pandas_saved_keeps_its_vectors(source, tmp_path):
    pq.read_table(exported(source(ROWS), tmp_path / "out.parquet")).to_pandas().to_parquet(tmp_path / "saved.parquet")
    back = lines(exported(tmp_path / "saved.parquet", tmp_path / "back.jsonl"))
    assert {job_id: row.get("embedding") for job_id, row in back.items()} == VECTORS


def test_failures_and_vectors_of_two_widths_share_a_table(tmp_path):
    rows = write_jobs(tmp_path / "in.jsonl", [*ROWS, FAILURE, embedded("wide", [1, 0, 0, 0, 0], by="other")])
    out = exported(rows, tmp_path / "out.parquet", "--dead-letters")
    back = lines(exported(out, tmp_path / "back.jsonl", "--dead-letters"))
    assert back["wide"]["embedding"] == [1, 0, 0, 0, 0] and back["a"]["embedding"] == VECTORS["a"]
    assert back["failed"] == FAILURE


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_merged_row_has_the_newest_vector_with_its_model(tmp_path, form):
    passes = [
        *(embedded(job_id, turned(0), alone=True, recipe="e1") for job_id in ("captioned", "redone", "nulled")),
        result("first", caption="Before."),
        result("captioned", caption="After."),
        embedded("redone", turned(90), by="other", alone=True, recipe="e2"),
        embedded("first", turned(180), alone=True, recipe="e1"),
        result("nulled", embedding=None),
    ]
    for minute, row in enumerate(passes):
        row["details"]["labelled_at"] = f"2026-03-01T10:{minute:02}:00+00:00"
    history = exported(write_jobs(tmp_path / "in.jsonl", passes), tmp_path / f"all.{form}", "--history")
    rows = lines(exported(history, tmp_path / "out.jsonl"))
    assert {job_id: row["embedding"][:2] for job_id, row in rows.items()} == {
        "captioned": [1, 0], "redone": [0, 1], "first": [-1, 0], "nulled": [1, 0],
    }  # fmt: skip
    assert (rows["first"]["caption"], rows["captioned"]["caption"]) == ("Before.", "After.")
    assert rows["redone"]["details"]["embedded_by"]["embedding"]["name"] == "other"
    assert rows["captioned"]["details"]["origin"]["embedding"]["recipe"]["hash"] == "e1"


def test_csv_and_jobs_have_no_vectors(source, tmp_path):
    said = clipmill(None, "export", tmp_path / "out.csv", "--from", source(ROWS)).output
    assert "leaves out the vectors of 'embedding'" in said
    with (tmp_path / "out.csv").open() as file:
        assert "embedding" not in next(csv.reader(file))
    with chosen_clips(str(source(ROWS)), "labels", Settings(), None, failures=False) as chosen:
        assert [job_id for job_id, row in lines(chosen).items() if "embedding" not in row] == ["a", "b", "plain"]


def test_results_saved_as_one_json_array_give_jobs_without_vectors(tmp_path):
    (path := tmp_path / "labels.json").write_text(json.dumps(ROWS))
    with open_manifest(str(path), ReadingOptions(), print) as manifest:
        assert [sorted(row.job.answers or ()) for row in manifest] == [["caption", "tag"]] * 2 + [[]]


def test_where_and_the_relation_see_vectors_even_once_the_file_is_gone(source):
    path = source(ROWS)
    without, near = labels(path, where="embedding IS NULL"), labels(path, where="embedding[2] > 0")
    path.unlink()
    assert without.select("job_id").fetchall() == [("plain",)]
    assert near.select("job_id, embedding").fetchall() == [("b", pytest.approx(VECTORS["b"]))]


def test_a_task_that_is_not_always_an_embedding_cannot_be_a_column(tmp_path):
    rows = write_jobs(tmp_path / "in.jsonl", [*ROWS, result("text", embedding="A word.")])
    with pytest.raises(ConfigError, match="only some of its answers are embeddings"):
        exported(rows, tmp_path / "out.parquet")
    assert lines(exported(rows, tmp_path / "out.jsonl"))["text"]["embedding"] == "A word."


def vectors_of(path, **selection):
    with open_labels(path, Settings(), Selection(**selection)) as rows:
        if (vectors := rows.vectors()) is None:
            return None
        ids = dict(rows.scratch.query("SELECT position, job_id FROM labels"))
        read = vectors.read(np.arange(len(vectors))).tolist()
        return dict(zip(map(ids.get, vectors.positions), read, strict=True)), vectors.lacking


def test_vectors_have_length_one_and_those_lacking_are_counted(source):
    assert vectors_of(source([embedded("a", [3, 4]), result("b")])) == ({"a": pytest.approx([0.6, 0.8])}, 1)
    assert vectors_of(source([result("b")])) is None


def test_a_skipped_clip_keeps_the_vector_of_an_earlier_pass_and_never_lacks_one(tmp_path):
    rows = [embedded("a", [1, 0], alone=True), *(measured(job_id, skipped="motion") for job_id in "ab"), result("c")]
    assert vectors_of(write_jobs(tmp_path / "in.jsonl", rows), skipped=True) == ({"a": [1, 0]}, 1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"by": "clip"}, r"1 by clip@r1, 1 by siglip@r1;.*embedded_by.embedding.name = 'clip'"),
        ({"revision": "r2"}, r"1 by siglip@r1, 1 by siglip@r2;.*embedded_by.embedding.revision = 'r1'"),
        ({"revision": None}, r"1 by siglip@r1, 1 by siglip;"),
        ({"task": "look"}, r"several tasks: embedding \(siglip\), look \(siglip\); choose one with --embedding"),
    ],
)
def test_two_models_are_refused_by_name_until_one_is_chosen(source, other, message):
    path = source([embedded("a", [1, 0]), embedded("b", [0, 1], **other)])
    with pytest.raises(ConfigError, match=message):
        vectors_of(path)
    chosen = "details.embedded_by.embedding.name = 'siglip' AND details.embedded_by.embedding.revision = 'r1'"
    assert vectors_of(path, **{"embedding": "embedding"} if "task" in other else {"where": chosen})[0] == {"a": [1, 0]}


@pytest.mark.parametrize("vector", [[0, 0], [float("nan"), 1], [None, 1], [1, 0, 0]])
def test_a_broken_vector_is_refused_with_its_job(tmp_path, vector):
    rows = [embedded("a", [1, 0]), embedded("bad", [1, 0]) | {"embedding": vector}]
    with pytest.raises(ConfigError, match="the 'embedding' of the job 'bad' is"):
        vectors_of(write_jobs(tmp_path / "in.jsonl", rows))


@pytest.mark.parametrize("exact_rows", [1000, 200])
def test_near_pairs_are_those_that_comparing_all_finds(tmp_path, monkeypatch, exact_rows):
    monkeypatch.setattr(neighbours, "EXACT_ROWS", exact_rows)
    dice = np.random.default_rng(0)
    originals = unit(dice.normal(size=(600, 160)))
    matrix = unit(np.concatenate([originals, originals[:200] + dice.normal(size=(200, 160)) * 0.02]))
    path = write_jobs(tmp_path / "in.jsonl", [embedded(str(n), vector) for n, vector in enumerate(matrix)])
    with open_labels(path, Settings(), Selection()) as rows:
        one, other, similarity = neighbours.near_pairs(rows.vectors(), count=4, least=0.9)
    assert sorted(zip(one, other, strict=True)) == [(n, n + 600) for n in range(200)]
    assert similarity == pytest.approx((matrix[one] * matrix[other]).sum(axis=1), abs=1e-5)
