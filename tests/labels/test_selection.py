"""Which rows an export keeps when clips were labelled more than once."""

import json

import pyarrow.parquet as pq
import pytest

from clipmill.errors import ConfigError
from clipmill.labels.outcomes import read_outcomes
from clipmill.recipes import load_recipe
from clipmill.schema.result import Result
from clipmill.settings.sources import SourceSettings
from tests.support.campaigns import clipmill, result, write_jobs

FAILURE = {"job_id": "failed", "url": "/a.mp4", "error": {"code": "video_unreadable", "message": "no frames"}}


def labelled(job_id, category, recipe="old", **details):
    """Its caption names the row."""
    row = result(job_id, category, recipe=recipe * 2, caption=f"{job_id}:{recipe}")
    row["details"] |= {"recipe": {"name": recipe, "hash": recipe * 2}, **details}
    return row if category else {key: value for key, value in row.items() if key != "tag"}


PASSES = [
    *[labelled(job_id, "human") for job_id in ("turned", "same", "once")],
    labelled("cleared", "unsafe"),
    labelled("audited", "unsafe"),
    labelled("turned", "unsafe", "new"),
    labelled("same", "human", "new"),
    labelled("cleared", "human", "new"),
    labelled("audited", None, "new"),
]


@pytest.fixture
def export(tmp_path):
    def run(rows, *options):
        source = write_jobs(tmp_path / "labels.jsonl", rows)
        run.output = clipmill(None, "export", tmp_path / "out.jsonl", "--from", source, *options).output
        return {row.caption for row in read_outcomes(tmp_path / "out.jsonl")}

    return run


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("", " ".join(row["caption"] for row in PASSES)),
        ("--latest", "turned:new same:new once:old cleared:new audited:new"),
        ("--recipe new", "turned:new same:new cleared:new audited:new"),
        ("--recipe oldold --latest", "turned:old same:old once:old cleared:old audited:old"),
        ("--without-category unsafe", "same:old same:new once:old cleared:new"),
        ("--without-category UNSAFE --recipe old", "same:old once:old"),
        ("--category Unsafe", "turned:new audited:old audited:new"),
        ("--category human --latest", "same:new once:old cleared:new"),
    ],
)
def test_a_category_filter_goes_by_the_clips_latest_category(export, options, kept):
    assert export(PASSES, *options.split()) == set(kept.split())
    assert "no outcome has" not in export.output


def test_a_mix_of_recipes_or_models_is_told(export):
    export(PASSES)
    assert "mix 2 recipes: 5 by old (oldold) on qwen, 4 by new (newnew) on qwen" in export.output
    export([result("a"), result("b", model="other")], "--latest")
    assert "mix 2 models" in export.output
    export(PASSES, "--recipe", "new")
    assert "mix" not in export.output.replace("test_a_mix", "")


@pytest.mark.parametrize("typed", ["unsave", "un-safe", "Unsafes", "unsafe,human"])
def test_a_near_miss_of_a_category_is_an_error_and_writes_nothing(export, tmp_path, typed):
    with pytest.raises(ConfigError, match=f"no outcome has the category '{typed}', but some have 'unsafe'"):
        export(PASSES, "--without-category", typed)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_category_that_only_did_not_occur_is_a_warning(export):
    assert export([labelled("a", "safe")], "--without-category", "unsafe", "--without-category", "zebra") == {"a:old"}
    assert "no outcome has the category 'zebra' (they have: safe)" in export.output


def test_a_recipe_can_be_given_as_its_file_and_one_that_is_not_there_is_an_error(export, tmp_path):
    (path := tmp_path / "mine.yaml").write_text("tasks: {caption: {prompt: Describe it.}}")
    mine = result("a", recipe=load_recipe(str(path)).hash, caption="mine")
    assert export([*PASSES, mine], "--recipe", path) == {"mine"}
    with pytest.raises(ConfigError, match=r"no result has the recipe 'nwe'; they have: old \(oldold\), new"):
        export(PASSES, "--recipe", "nwe")


def test_in_a_file_the_time_of_labelling_counts_before_the_order(export):
    new = labelled("a", "ego", "new", labelled_at="2026-03-01T10:00:00.250Z")
    old = labelled("a", "ego", labelled_at="2026-03-01T10:00:00Z")
    assert export([new, old, labelled("a", "ego", "older")], "--latest") == {"a:new"}


def test_support_is_that_of_the_weakest_claim(export):
    def verified(job_id, *supports):
        return labelled(job_id, "ego", claims={"caption": [{"text": "A cat.", "support": p} for p in supports]})

    rows = [verified("sound", 0.9, 0.6), verified("doubtful", 0.99, 0.1), labelled("unverified", "ego")]
    assert export(rows, "--min-support", 0.6) == {"sound:old"}
    assert "left out for having no support to compare: 1" in export.output
    assert export(rows, "--max-support", 0.5) == {"doubtful:old"}


def test_skipped_clips_are_left_out_unless_asked_for(export):
    rows = [labelled("a", "ego"), labelled("b", "ego"), labelled("b", None, "new", skipped="black_share")]
    assert export(rows, "--latest") == {"a:old"}
    assert "1 row; 1 superseded, 0 filtered out, 1 skipped" in export.output
    assert export(rows, "--latest", "--skipped") == {"a:old", "b:new"}


def test_the_output_of_label_converts_to_parquet(tmp_path):
    source, out = write_jobs(tmp_path / "labels.jsonl", [*PASSES, FAILURE]), tmp_path / "labels.parquet"
    assert "9 rows; 0 superseded, 0 filtered out, 1 failed" in clipmill(None, "export", out, "--from", source).stdout
    assert list(read_outcomes(out)) == [Result.model_validate(row) for row in PASSES]
    clipmill(None, "export", out, "--from", source, "--dead-letters")
    assert pq.read_table(out)["error.code"].drop_null().to_pylist() == ["video_unreadable"]


def test_a_known_recipes_columns_do_not_depend_on_the_categories_that_occur(tmp_path):
    digest = load_recipe("default").hash
    physics = {"primary_category": "physics", "sub_tags": {"physics_principles": ["Fluid Properties"]}}
    for name, row in ("a", result("a", recipe=digest)), ("b", result("b", recipe=digest, tag=physics, confidence=None)):
        clipmill(None, "export", tmp_path / f"{name}.parquet", "--from", write_jobs(tmp_path / name, [row]))
    assert pq.read_schema(tmp_path / "a.parquet") == pq.read_schema(tmp_path / "b.parquet")


def test_an_export_goes_to_a_store_and_is_read_from_there(s3, tmp_path):
    def run(store):
        options = "--from", write_jobs(tmp_path / "labels.jsonl", PASSES), "--set"
        clipmill(None, "export", "s3://clips/out/all.parquet", *options, f"sources.stores.s3={json.dumps(store)}")

    with pytest.raises(ConfigError, match=r"cannot write s3://clips/out/all\.parquet: .* 403"):
        run(s3.store())
    run(store := s3.store(access_key_id="admin"))
    stored = read_outcomes("s3://clips/out/all.parquet", SourceSettings(stores={"s3": store}))
    assert list(stored) == [Result.model_validate(row) for row in PASSES]


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="there is no such file"):
        list(read_outcomes(tmp_path / "absent"))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ConfigError, match="holds no Parquet files"):
        list(read_outcomes(tmp_path))
