"""`--like` and `--distinct`, in every command that selects."""

import csv
import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from clipmill import engines, labels
from clipmill.errors import ConfigError
from clipmill.labels import neighbours
from tests.support.campaigns import clipmill, result, write_jobs
from tests.support.chat_server import ChatServer, Reply
from tests.support.vectors import embedded, turned, unit

ANGLES = {"far": 90, "near": 10, "twin": 12, "nearest": -9, "opposite": 180}
ROWS = [
    *(embedded(name, turned(angle), category="human" if angle > 11 else "robot") for name, angle in ANGLES.items()),
    result("plain"),
]
LIKE = ["--like", "a robot pours", "--limit"]


@pytest.fixture
def server(monkeypatch):
    """The entry of `models` for the rows' model, beside another. Every text lies at 0 degrees."""
    with closing(ChatServer()) as server:
        server.answer = lambda body: Reply(body={"data": [{"embedding": turned(0)}]})
        models = {
            name: {"kind": "openai", "base_url": server.address, "model": model}
            for name, model in (("embedding", "another"), ("old", "siglip"))
        }
        monkeypatch.setenv("CLIPMILL_MODELS", json.dumps(models))
        yield server


@pytest.fixture
def export(tmp_path):
    def run(rows, *options):
        source = write_jobs(tmp_path / "labels.jsonl", rows)
        run.output = clipmill(None, "export", tmp_path / "out.jsonl", "--from", source, *options).output
        return {row["job_id"]: row for row in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())}

    return run


def groups(rows):
    return {job_id: row["details"].get("similar_jobs", []) for job_id, row in rows.items()}


def test_like_keeps_the_nearest_in_order_with_their_similarity(export, server):
    rows = export(ROWS, *LIKE, 4)
    assert [*rows] == ["nearest", "near", "twin", "far"]
    for name, row in rows.items():
        assert row["details"].pop("similarity") == pytest.approx(np.cos(np.radians(ANGLES[name])), abs=2e-6)
        assert row in ROWS
    assert "left out for having no 'embedding' to compare: 1" in export.output
    assert [(body["model"], body["input"]) for *_, body in server.posts][-1] == ("siglip", "a robot pours")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ([2, "--where", "job_id <> 'nearest'"], ["near", "twin"]),
        ([1, "--per", "tag.primary_category"], ["nearest", "twin"]),
        ([3, "--distinct", 0.99], ["nearest", "near", "far"]),
        ([3, "--where", "false", "--distinct", 0.99], []),
    ],
)
def test_like_ranks_what_the_other_flags_leave(export, server, options, kept):
    assert [*export(ROWS, *LIKE, *options)] == kept


def test_tables_and_the_relation_are_in_order_too(tmp_path, server):
    angles = np.random.default_rng(0).permutation(5000) / 50 + 20
    source = write_jobs(
        tmp_path / "in.jsonl", [embedded(str(n), turned(angle), similarity=n) for n, angle in enumerate(angles)]
    )
    nearest = [*map(str, angles.argsort()[:4500])]
    for name in ("out.parquet", "out.csv"):
        clipmill(None, "export", tmp_path / name, "--from", source, *LIKE, 4500)
    with (tmp_path / "out.csv").open() as file:
        assert [row["job_id"] for row in csv.DictReader(file) if row["details.similarity"]] == nearest
    assert pq.read_table(tmp_path / "out.parquet")["job_id"].to_pylist() == nearest
    rows = labels(tmp_path / "out.parquet", like="a robot", limit=4000)
    assert rows.df()["job_id"].tolist() == nearest[:4000]
    assert rows.select("job_id, details.similarity").fetchall()[0] == (nearest[0], pytest.approx(0.939693, abs=2e-6))


def test_pack_submit_and_eval_select_by_text(tmp_path, server):
    source = write_jobs(tmp_path / "labels.jsonl", [row | {"url": f"{tmp_path}/{row['job_id']}.mp4"} for row in ROWS])
    assert ": 2 rows;" in clipmill(None, "pack", source, "--out", tmp_path / "set", "--dry-run", *LIKE, 2).output
    assert "2 would go to" in clipmill(None, "submit", source, "--dry-run", *LIKE, 2).output
    references = write_jobs(tmp_path / "refs.jsonl", [{"job_id": name, "category": "robot"} for name in ANGLES])
    assert json.loads(clipmill(None, "eval", "score", references, source, "--json", *LIKE, 2).stdout)["references"] == 2


@pytest.mark.parametrize(
    "models", ["{}", '{"e": {"kind": "transformers", "model": "siglip", "args": {"dtype": "auto"}}}']
)
def test_transformers_loads_the_revision_that_made_the_vectors(export, monkeypatch, models):
    used = []
    monkeypatch.setattr(engines, "embed_text", lambda settings, text: used.append(settings) or turned(90))
    assert [*export(ROWS, *LIKE, 1, "--set", f"models={models}")] == ["far"]
    args = {"revision": "r1"} | json.loads(models).get("e", {}).get("args", {})
    assert [(each.kind, each.model, each.args) for each in used] == [("transformers", "siglip", args)]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, ["--like", "a robot"], "--like needs --limit"),
        (ROWS, ["--like", " ", "--limit", 1], "--like is empty"),
        (ROWS, [*LIKE, 1, "--where", "details.similarity > 0"], "unknown path 'details.similarity'"),
        (ROWS, ["--distinct", 95], "--distinct is 95; give a similarity"),
        (ROWS, ["--distinct", "nan"], "--distinct is nan"),
        (ROWS, ["--distinct", 0.9, "--embedding", "embeding"], "the nearest known one is 'embedding'"),
        ([result("a")], [*LIKE, 1], "--like compares embeddings, and no row has one"),
        ([result("a")], ["--distinct", 0.9], "--distinct compares embeddings, and no row has one"),
        ([embedded("a", [1, 0])], [*LIKE, 1], "siglip gives 4 numbers, and the rows' vectors have 2"),
        ([*ROWS, embedded("b", turned(0), by="clip")], [*LIKE, 1], "1 by clip@r1, 5 by siglip@r1"),
        ([*ROWS, embedded("b", turned(0), by="clip")], ["--distinct", 0.9], "1 by clip@r1, 5 by siglip@r1"),
    ],
)
def test_what_cannot_be_compared_is_refused(export, server, rows, options, message):
    with pytest.raises(ConfigError, match=message):
        export(rows, *options)


def test_distinct_keeps_the_best_of_a_group_and_lists_the_others(export):
    rows = [embedded(name, turned(n)) for n, name in enumerate(["stamped", "small", "short", "best"])]
    for row, width in zip(rows, [3840, 640, 1920, 1920], strict=True):
        video = {"width": width, "height": 1080, "fps": 30, "codec": "h264", "start_seconds": 0, "end_seconds": 10}
        row["details"] |= {"video": video, "scores": {"embedding": {"overlay": 0.9 if width == 3840 else 0.1}}}
    rows[2]["end_frame"] = 100
    kept = export([*rows, embedded("other", turned(60)), result("plain")], "--distinct", 0.95)
    assert groups(kept) == {"best": ["short", "small", "stamped"], "other": [], "plain": []}
    assert "best stands for short, small, stamped" in export.output
    assert "kept unchecked for having no 'embedding' to compare: 1" in export.output


def test_a_chain_of_small_steps_joins_no_unlike_clips_in_any_order_of_the_source(export):
    rows = [embedded(str(n), turned(n / 4)) for n in range(720)]
    kept = groups(export(rows, "--distinct", 0.95))
    most = np.degrees(np.arccos(0.95)) * 4
    assert sorted(int(each) for keeper, others in kept.items() for each in [keeper, *others]) == [*range(720)]
    assert all(abs(int(keeper) - int(each)) <= most for keeper, others in kept.items() for each in others)
    assert np.diff(sorted(map(int, kept))).min() > most
    assert groups(export(rows[::-1], "--distinct", 0.95)) == kept


@pytest.mark.parametrize("exact_rows", [20_000, 2000])
def test_ten_thousand_identical_vectors_are_one_group(export, monkeypatch, exact_rows):
    monkeypatch.setattr(neighbours, "EXACT_ROWS", exact_rows)
    rows = [embedded(str(n), [0.3, 0.1, 0.7, 0.9, 0.2], alone=True) for n in range(10_000)]
    kept = groups(export([*rows, embedded("other", [0.3, 0.1, 0.7, 0.9, 0.3])], "--distinct", 1))
    assert sorted(map(len, kept.values())) == [0, 9999]


def test_the_index_finds_copies_among_takes_of_one_camera_and_keeps_a_dense_group_whole(export, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 1000)
    dice = np.random.default_rng(0)
    takes = unit(unit(dice.normal(size=192)) + 0.2 * unit(dice.normal(size=(1000, 192))))
    copies = unit(takes[:200] + 0.1 * unit(dice.normal(size=(200, 192))))
    black = unit(unit(dice.normal(size=192)) + 0.03 * unit(dice.normal(size=(4000, 192))))
    vectors = np.concatenate([takes, copies, black])
    kept = groups(export([embedded(str(n), vector) for n, vector in enumerate(vectors)], "--distinct", 0.99))
    pairs = {tuple(sorted(map(int, [keeper, *others]))) for keeper, others in kept.items() if others}
    assert pairs == {(n, n + 1000) for n in range(200)} | {(*range(1200, 5200),)}


def test_a_command_without_embeddings_imports_no_search_and_no_model(tmp_path):
    source = write_jobs(tmp_path / "labels.jsonl", [result("a")])
    program = f"""if True:
        import sys, clipmill, clipmill.cli.report, clipmill.cli.pack
        clipmill.labels({str(source)!r}, limit=1).fetchall()
        print(*{{"faiss", "torch", "transformers"}} & sys.modules.keys())
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []
