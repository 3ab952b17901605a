"""Which rows an export keeps when clips were labelled more than once."""

import gc
import json

import pyarrow.parquet as pq
import pytest

from clipmill import labels
from clipmill.errors import ConfigError
from clipmill.recipes import load_recipe
from clipmill.schema.result import Result
from clipmill.settings.sources import SourceSettings
from tests.support.campaigns import clipmill, read_outcomes, result, write_jobs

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
        ("--history", " ".join(row["caption"] for row in PASSES)),
        ("", "turned:new same:new once:old cleared:new audited:new"),
        ("--latest", "turned:new same:new once:old cleared:new audited:new"),
        ("--recipe new", "turned:new same:new cleared:new audited:new"),
        ("--recipe oldold --latest", "turned:old same:old once:old cleared:old audited:old"),
        ("--history --without-category unsafe", "same:old same:new once:old cleared:new"),
        ("--without-category UNSAFE --recipe old", "same:old once:old"),
        ("--category Unsafe", "turned:new audited:new"),
        ("--category Unsafe --recipe new", "turned:new audited:new"),
        ("--category human", "same:new once:old cleared:new"),
    ],
)
def test_a_category_filter_goes_by_the_clips_latest_category(export, options, kept):
    assert export(PASSES, *options.split()) == set(kept.split())
    assert "no outcome has" not in export.output


@pytest.mark.parametrize(
    ("options", "passing"),
    [
        (["--category", "ego", "--category", "human"], "bc"),
        (["--flag", "retried"], "b"),
        (["--without-flag", "retried", "--without-category", "robot"], "c"),
        (["--min-confidence", 0.9], "a"),
        (["--max-confidence", 0.5], "b"),
        (["--category", "it's'; DROP TABLE x; --"], ""),
        (["--where", "tag.primary_category = 'ego' OR details.confidence.tag > 0.8"], "ab"),
        (["--where", """"tag.primary_category" = 'ego' -- a column of the Parquet file"""], "b"),
        (["--where", "'retried' IN details.flags AND details.skipped IS NULL AND caption.contains('b')"], "b"),
        (["--where", "metadata.camera = 'left' AND metadata.n > 6 AND metadata.mixed = '7'"], "c"),
        (["--where", "true", "--min-confidence", 0.9], "a"),
    ],
)
def test_an_expression_and_its_short_forms_choose_rows(export, options, passing):
    metadata = {"camera": "left", "n": 7, "mixed": 7, "a.b": 1, "primary_category": "robot"}
    rows = [
        result("a", caption="a", metadata={"mixed": "x"}),
        result("b", "ego", caption="b", confidence=0.5, flags=["retried"]),
        result("c", "human", caption="c", confidence=None, metadata=metadata),
    ]
    assert export(rows, *options) == set(passing)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--where", "tag.primary_catgory = 'ego'"],
            "catgory'; the nearest known one is 'tag.primary_category'",
        ),
        (["--where", "details.measurement.motion > 0"], "the nearest known one is 'details.measurements.motion'"),
        (["--where", "length(captoin) > 9"], "unknown path 'captoin'; the nearest known one is 'caption'"),
        (["--where", 'tag.primary_category = "ego"'], "unknown path 'ego'.* Text goes in single quotes"),
        (["--where", "caption >"], "--where 'caption >': Parser Error"),
        (["--where", "true; DROP TABLE labels"], "--where .*: Parser Error"),
        (["--where", "caption"], "--where 'caption': Conversion Error"),
        (["--where", "job_id IN (FROM 'https://127.0.0.1:1/a.csv')"], "--where .*httpfs"),
        (["--limit", 1, "--per", "tga.primary_category"], "--per: unknown path .* 'tag.primary_category'"),
        (["--per", "caption"], "--per needs --limit"),
    ],
)
def test_a_wrong_expression_is_named_and_nothing_is_written(export, tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        export(PASSES, *options)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_draw_is_seeded_and_follows_the_filters(export):
    rows = [labelled(f"{category}{n}", category) for category in ("ego", "human", "robot") for n in range(30)]
    five = export(rows, "--limit", 5)
    assert len(five) == 5
    assert five < export(rows[::-1], "--limit", 9)
    assert five != export(rows, "--limit", 5, "--seed", 1)
    each = export(rows, "--limit", 2, "--per", "tag.primary_category", "--without-category", "human")
    assert sorted(caption[:3] for caption in each) == ["ego", "ego", "rob", "rob"]


def test_python_gets_a_relation_that_outlives_its_source(tmp_path):
    source = write_jobs(tmp_path / "labels [1].jsonl", PASSES)
    rows = labels(source, where="job_id <> 'once'").filter("tag.primary_category = 'unsafe'").order("job_id")
    source.unlink()
    gc.collect()
    assert rows.df()["caption"].tolist() == ["audited:new", "turned:new"]
    assert rows.select("details.origin.tag.recipe.name").fetchall() == [("old",), (None,)]


def test_a_mix_of_recipes_or_models_is_told(export):
    export(PASSES, "--history")
    assert "mix 2 recipes: 5 by old (oldold) on qwen, 4 by new (newnew) on qwen" in export.output
    export([result("a"), result("b", model="other")], "--latest")
    assert "mix 2 models" in export.output
    export(PASSES, "--recipe", "new")
    assert "mix" not in export.output.replace("test_a_mix", "")


def test_a_pass_that_adds_a_task_to_some_clips_is_no_mix(export):
    def mood(job_id, recipe):
        return labelled(job_id, None, recipe) | {"caption": None, "mood": "Calm."}

    large = {"models": {"large": {"name": "gemma", "revision": "1"}}, "written_by": {"tag": "gemma"}}
    rows = [*(labelled(job_id, "human", **large) for job_id in "abc"), mood("a", "new")]
    for options in ([], ["--history"]):
        export(rows, *options)
        assert "the rows mix" not in export.output
    export([*rows, mood("b", "odd")])
    assert "the rows mix 2 recipes: 1 by new (newnew) on qwen, 1 by odd (oddodd) on qwen;" in export.output


@pytest.mark.parametrize("typed", ["unsave", "un-safe", "Unsafes", "unsafe,human"])
def test_a_near_miss_of_a_category_is_an_error_and_writes_nothing(export, tmp_path, typed):
    with pytest.raises(ConfigError, match=f"no outcome has the category '{typed}', but some have 'unsafe'"):
        export(PASSES, "--without-category", typed)
    assert not (tmp_path / "out.jsonl").exists()


def test_a_near_miss_of_a_flag_is_an_error_and_another_known_flag_is_not(export):
    rows = [labelled("a", "ego", flags=["black_frames"])]
    with pytest.raises(ConfigError, match="no outcome has the flag 'blck_frames', but some have 'black_frames'"):
        export(rows, "--without-flag", "blck_frames")
    assert export(rows, "--without-flag", "frozen_frames") == {"a:old"}


def test_a_category_that_only_did_not_occur_is_a_warning(export):
    assert export([labelled("a", "safe")], "--without-category", "unsafe", "--without-category", "zebra") == {"a:old"}
    assert "no outcome has the category 'zebra' (they have: safe)" in export.output


def test_a_recipe_can_be_given_as_its_file_and_one_that_is_not_there_is_an_error(export, tmp_path):
    (path := tmp_path / "mine.yaml").write_text("tasks: {caption: {prompt: Describe it.}}")
    mine = result("a", recipe=load_recipe(str(path)).hash, caption="mine")
    assert export([*PASSES, mine], "--recipe", path) == {"mine"}
    with pytest.raises(ConfigError, match=r"no result has the recipe 'nwe'; they have: new \(newnew\), old"):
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
    assert "1 row; 0 superseded, 0 filtered out, 1 skipped" in export.output
    assert export(rows, "--latest", "--skipped") == {"a:old", "b:new"}


def test_the_output_of_label_converts_to_parquet(tmp_path):
    source, out = write_jobs(tmp_path / "labels.jsonl", [*PASSES, FAILURE]), tmp_path / "labels.parquet"
    run = clipmill(None, "export", out, "--from", source, "--history")
    assert "9 rows; 0 superseded, 0 filtered out, 1 failed" in run.stdout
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
        options = "--history", "--from", write_jobs(tmp_path / "labels.jsonl", PASSES), "--set"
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
