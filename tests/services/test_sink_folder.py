"""What a sink's files hold, and who can read them."""

import json
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipmill.errors import ConfigError
from clipmill.kafka import Record
from clipmill.kafka.client.records import Commit
from clipmill.kafka.recipes import PublishedRecipes
from clipmill.labels import known_recipes
from clipmill.labels.shapes import arrow_fields, schema_shape
from clipmill.labels.sink_listing import SinkBatch, sink_listing
from clipmill.labels.sink_table import TableBuilder, sink_schema
from clipmill.recipes import load_recipe
from clipmill.schema.result import Result
from clipmill.services.sink.folder import BatchRows, SinkFolder
from clipmill.services.sink.plan import NO_END, intent_of, intents_in, next_batches
from clipmill.settings import Settings
from clipmill.storage.output import locate
from tests.support.campaigns import clipmill, read_outcomes, result
from tests.support.vectors import embedded

SAMPLE = Path(__file__).parents[1] / "samples" / "sink-v1"
SERIES = "9beff5be-0a1b2c3d"
DEFAULT = load_recipe("default")
COUNTING = """
extends: default
tasks:
  count:
    prompt: Count the people.
    schema: {type: object, properties: {people: {type: integer}}, required: [people]}
  recipe: {prompt: Name the dish.}
"""


@pytest.fixture(autouse=True)
def _nothing_published(monkeypatch):
    monkeypatch.setattr(known_recipes, "read_recipes", lambda _: PublishedRecipes())


@pytest.fixture
def counting(tmp_path):
    (path := tmp_path / "counting.yaml").write_text(COUNTING)
    return str(path)


def write(url, start, *results, times=None, **settings):
    settings = Settings(**settings)
    records = [
        Record("results", 0, start + n, times[n] if times else start + n + 1, None, json.dumps(fields).encode(), [])
        for n, fields in enumerate(results)
    ]
    folder = SinkFolder(locate(url, settings.sources), settings)
    (rows := BatchRows(folder, {0: start})).add(0, records, start + len(results))
    return folder.write(batch(start, start + len(results)), rows)


def batch(start, stop):
    return SinkBatch(series=SERIES, starts={0: start}, stops={0: stop})


def listing(folder):
    return sink_listing(locate(folder, Settings().sources))


def planned(path, *intents, held=range(100)):
    folder = SinkFolder(locate(path, Settings().sources), Settings())
    found = intents_in({number: commit for intent in intents for number, commit in intent_of(intent).items()})
    plans = next_batches(folder, folder.listed(), SERIES, {0: held}, found)
    return [(plan.batch.starts[0], plan.batch.stops[0], plan.fixed) for plan in plans]


def schemas(folder):
    return [pq.read_schema(path) for path in sorted(folder.glob("*/part-*.parquet"))]


def test_a_recipe_has_one_schema_whatever_the_data(tmp_path):
    physics = {"primary_category": "physics", "sub_tags": {"physics_principles": ["Fluid Properties"]}}
    rows = [
        result("a", recipe=DEFAULT.hash, metadata={"shard": 7}),
        result("b", recipe=DEFAULT.hash, metadata={"shard": "seven"}, tag=physics, confidence=None),
        result("c", recipe=DEFAULT.hash, caption={"not": "text"}, tag="not an object", novel=[1]),
    ]
    for number, row in enumerate(rows):
        write(tmp_path, number, row)
    first, *others = schemas(tmp_path)
    assert others == [first, first]
    assert first.field("tag.sub_tags.physics_principles").type == pa.list_(pa.string())
    assert first.field("details.confidence.tag").type == first.field("details.measurements.motion").type == pa.float64()
    assert pq.read_table(tmp_path)["caption"].to_pylist() == [rows[0]["caption"], rows[1]["caption"], None]
    assert list(read_outcomes(tmp_path)) == [Result.model_validate(row) for row in rows]


@pytest.mark.parametrize("first_knows", [True, False])
def test_the_first_sink_to_meet_a_recipe_decides_its_schema(tmp_path, counting, first_knows):
    row = result("a", recipe=load_recipe(counting).hash, count={"people": 2}) | {"recipe": "Soup."}
    for number, knows in enumerate([first_knows, not first_knows]):
        write(tmp_path / "sink", number, row, recipe=counting if knows else "default")
    first, second = schemas(tmp_path / "sink")
    assert first == second
    assert ("count.people" in first.names) == first_knows
    assert list(read_outcomes(tmp_path / "sink")) == [Result.model_validate(row)] * 2


def test_the_first_vector_decides_the_width_of_its_column_and_others_are_kept(tmp_path):
    own = {"recipe": load_recipe("embed").hash}
    lacking = [result(job_id, embedding=None, **own) for job_id in ("early", "before")]
    rows = [*lacking, embedded("a", [0.6, 0.8], **own), embedded("wide", [0, 0, 1], by="other", **own), result("plain")]
    for start, stop in ((0, 1), (1, 3), (3, 5)):
        write(tmp_path / "sink", start, *rows[start:stop])
    table = pq.read_table(tmp_path / "sink").sort_by("kafka.offset")
    assert table.schema.field("embedding").type == pa.list_(pa.float32(), 2)
    assert table["embedding"].to_pylist() == [None, None, pytest.approx([0.6, 0.8]), None, None]
    assert list(read_outcomes(tmp_path / "sink")) == [Result.model_validate(row) for row in rows]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e30, 1e30) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["primary_category", "sub_tags", "physics_principles", "a.b"]), inner)
    ),
    max_leaves=6,
)


_ANSWERS = st.dictionaries(st.sampled_from(["caption", "tag", "rest", "kafka", "recipe", "tag.sub_tags"]), _JSON)


@settings(max_examples=6, phases=["generate"])
@given(st.lists(_ANSWERS, min_size=30, max_size=30))
def test_any_answer_comes_back_as_it_was(tmp_path_factory, answers):
    builder, bare = TableBuilder(sink_schema(DEFAULT)), {k: v for k, v in result("a").items() if k not in DEFAULT.tasks}
    for offset, each in enumerate(answers):
        builder.add(Record("results", 0, offset, 5, None, json.dumps(bare | each).encode(), []))
    pq.write_table(builder.table(), path := tmp_path_factory.mktemp("sink") / "part.parquet")
    assert [row.answers for row in read_outcomes(path)] == answers


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        ({"type": ["integer", "null"]}, pa.int64()),
        ({"enum": [1, 2.5]}, pa.float64()),
        ({"anyOf": [{"const": True}, {"type": "boolean"}]}, pa.bool_()),
        ({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}}, pa.list_(pa.float64())),
        ({"type": ["string", "integer"]}, None),
        ({"type": "array", "items": {"properties": {"a": {"type": "string"}}}}, None),
        ({"$ref": "#/$defs/n", "$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}}}}, None),
        ({"properties": {"a.b": {"type": "string"}}}, None),
        ({}, None),
    ],
)
def test_a_tasks_schema_gives_its_columns_type_or_else_json(schema, kind):
    [field] = arrow_fields({"answer": schema_shape(schema)})
    assert (field.name, field.type, bool(field.metadata)) == ("answer", kind or pa.string(), kind is None)


def test_a_hash_cannot_name_another_folder(tmp_path):
    write(tmp_path / "sink", 0, result("a", recipe="x/../../y"), {"not": "a result"})
    assert [path.parent for path in tmp_path.rglob("*.parquet")] == [tmp_path / "sink" / "recipe=other"]


def test_writing_again_adds_only_what_is_missing(tmp_path):
    rows = result("a", recipe="aaaa"), result("b", recipe="bbbb"), result("c", recipe="bbbb")
    assert write(tmp_path, 0, *rows) == [1, 2]
    next(tmp_path.glob("recipe=bbbb/*")).unlink()
    assert write(tmp_path, 0, *rows) == [2]


def test_a_folder_that_goes_away_is_not_filled_from_the_middle(tmp_path):
    folder = SinkFolder(locate(tmp_path / "sink", Settings().sources), Settings())
    (tmp_path / "sink").rename(tmp_path / "moved")
    with pytest.raises(ConfigError, match="deleted, unmounted or replaced"):
        folder.write(batch(0, 1), BatchRows(folder, {0: 0}))


@pytest.fixture
def three(tmp_path):
    """Three batches, each of two results of different recipes."""
    for start in (0, 2, 4):
        write(tmp_path, start, result(f"a{start}", recipe="aaaa"), result(f"b{start}", recipe="bbbb"))
    return tmp_path


@pytest.mark.parametrize(
    ("gone", "hole", "plan"),
    [
        ([], None, [(6, NO_END, False)]),
        (["recipe=bbbb/*4.parquet"], "1 results are in files that are gone", [(2, 4, True)]),
        (["recipe=*/*"], "6 results are in files that are gone", [(0, 2, True), (2, 4, True), (4, 6, True)]),
        (["**/*2-*4.*"], "2 offsets of the results topic have no file", [(2, 4, False)]),
        (["**/*0-*2.*"], "2 offsets of the results topic have no file", [(0, 2, False)]),
        (["recipe=bbbb/*4.parquet", ".sink/batches/*4.2"], "1 results are in files", [(2, 4, True)]),
        # As a crash leaves it, and as an older copy is.
        (["recipe=bbbb/*6.parquet", ".sink/batches/*6.2"], None, [(4, 6, True)]),
        (["**/*4-*6.*"], None, [(4, NO_END, False)]),
    ],
)
def test_a_folder_knows_what_it_lacks_and_a_sink_plans_just_that(three, gone, hole, plan):
    for path in [path for pattern in gone for path in three.glob(pattern)]:
        path.unlink()
    assert [text[: len(hole or "")] for text in listing(three).holes] == ([hole] if hole else [])
    assert planned(three) == plan


def test_a_batch_that_was_begun_comes_first_unless_the_folder_has_its_offsets(three):
    assert planned(three, batch(6, 9)) == [(6, 9, True)]
    assert planned(three, batch(20, 30)) == [(20, 30, True)]
    assert planned(three, batch(4, 6)) == planned(three, batch(5, 9)) == [(6, NO_END, False)]


def test_a_file_that_the_topic_no_longer_has_stays_a_hole_until_it_is_put_back(three):
    (file := next(three.glob("recipe=aaaa/*2.parquet"))).rename(three / "moved")
    assert planned(three, held=range(2, 100)) == [(6, NO_END, False)]
    assert listing(three).holes
    (three / "moved").rename(file)
    assert not listing(three).holes


def test_the_files_of_two_histories_are_neither_read_twice_nor_continued(three):
    write(three, 2, *(result(name, recipe="aaaa") for name in "xyz"))
    assert "two folders were mixed" in listing(three).holes[0]
    assert len(listing(three).files) == 6
    with pytest.raises(ConfigError, match="mixes two folders"):
        planned(three)


def test_an_export_inside_the_folder_does_not_count(three):
    before = listing(three)
    for name in ("all.parquet", "recipe=aaaa/all.parquet"):
        shutil.copy(three / before.files[0], three / name)
    assert listing(three) == before
    assert len(list(read_outcomes(three))) == 6


def test_a_copy_of_a_folder_gets_a_group_of_its_own(three, tmp_path_factory):
    copy = shutil.copytree(three, tmp_path_factory.mktemp("copy") / "sink")
    groups = [SinkFolder(locate(path, Settings().sources), Settings()).group for path in (three, three, copy, copy)]
    assert groups[0] == groups[1] != groups[2] == groups[3]


def test_the_latest_in_a_folder_goes_by_time_and_not_by_file(tmp_path):
    write(tmp_path / "sink", 0, result("a", "human", recipe="zzzz"), result("a", "unsafe", recipe="aaaa"), times=[1, 2])
    clipmill(None, "export", tmp_path / "latest.jsonl", "--from", tmp_path / "sink", "--latest")
    assert [row.tag["primary_category"] for row in read_outcomes(tmp_path / "latest.jsonl")] == ["unsafe"]


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_name("sink-v2")])
def test_a_folder_of_each_version_can_be_read(sample):
    first, second = sorted(read_outcomes(sample), key=lambda row: row.job_id)
    assert first == Result.model_validate(result("a", recipe=DEFAULT.hash, metadata={"shard": 7}, novel=[1]))
    assert (second.job_id, listing(sample).holes) == ("b", [])


def test_a_folder_of_version_2_can_be_continued(tmp_path):
    folder = shutil.copytree(SAMPLE.with_name("sink-v2"), tmp_path / "sink")
    assert planned(folder) == [(2, NO_END, False)]
    next(folder.glob(".sink/batches/*")).unlink()
    assert planned(folder) == [(0, 2, True)]
    commit = Commit(9, f'{{"schema_version": 2, "series": "{SERIES}", "batch": "{batch(2, 9).name}", "start": 2}}')
    assert intents_in({0: commit, 1: Commit(5, '{"schema_version": 1, "stop": 30}')}) == [batch(2, 9)]


@pytest.mark.slow
@pytest.mark.parametrize("in_store", [False, True])
def test_duckdb_pandas_and_datasets_read_recipes_with_different_tasks_as_one_table(
    request, tmp_path, counting, in_store, monkeypatch
):
    import datasets
    import fsspec
    import pandas as pd

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    url, stores, access = str(tmp_path / "sink"), {}, None
    if in_store:
        s3 = request.getfixturevalue("s3")
        url, stores = "s3://clips/sunk", {"s3": s3.store(access_key_id="admin")}
        access = {"key": "admin", "secret": stores["s3"]["secret_access_key"], "endpoint_url": s3.endpoint}
    rows = [
        result("a", recipe="0000"),
        result("b", "ego", recipe=DEFAULT.hash, metadata={"n": 1}),
        result("c", "human", recipe=load_recipe(counting).hash, count={"people": 2}),
    ]
    for number, row in enumerate(rows):
        write(url, number, row, recipe=counting, sources={"stores": stores})
    columns = ["job_id", "tag.primary_category", "count.people"]
    expected = [("a", "robot", None), ("b", "ego", None), ("c", "human", 2)]

    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as database:
        if in_store:
            database.register_filesystem(fsspec.filesystem("s3", **access))
        table = database.read_parquet(f"{url}/*/*.parquet", union_by_name=True)
        assert sorted(table.select(", ".join(map(json.dumps, columns))).fetchall()) == expected
    frame = pd.read_parquet(url, storage_options=access, dtype_backend="pyarrow")
    assert sorted(tuple(row.values()) for row in frame[columns].to_dict("records")) == expected
    assert set(frame["recipe"]) == {row["details"]["recipe"]["hash"] for row in rows}
    # Offline, `datasets` downloads nothing, not even from loopback.
    streamed = {"path": "parquet", "data_files": f"{url}/*/*.parquet", "storage_options": access, "streaming": True}
    where = streamed if in_store else {"path": url}
    loaded = datasets.load_dataset(**where, split="train", cache_dir=str(tmp_path / "cache"))
    assert sorted(tuple(row[name] for name in columns) for row in loaded) == expected
    assert sorted(row.job_id for row in read_outcomes(url, Settings(sources={"stores": stores}).sources)) == [*"abc"]
