"""What a sink's files hold, and who can read them."""

import json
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
from clipmill.labels.sink_table import TableBuilder, sink_schema
from clipmill.recipes import load_recipe
from clipmill.schema.result import Result
from clipmill.services.sink.folder import SinkFolder
from clipmill.services.sink.segment import Segment
from clipmill.settings import Settings
from clipmill.storage.output import locate
from tests.support.campaigns import clipmill, read_outcomes, result

SAMPLE = Path(__file__).parents[1] / "samples" / "sink-v1"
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
    return SinkFolder(locate(url, settings.sources), settings).write(0, range(start, start + len(results)), records)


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
        folder.write(0, range(1), [])


@pytest.mark.parametrize(
    ("commit", "newest", "resumed"),
    [
        (None, None, (3, None)),
        (Commit(20, ""), range(10, 20), (20, None)),
        (Commit(20, ""), None, (20, None)),
        (Commit(20, '{"schema_version": 1, "stop": 30}'), range(10, 20), (20, 30)),
        (None, range(10, 20), (10, 20)),
        (Commit(5, ""), range(10, 20), (10, 20)),
    ],
)
def test_a_new_owner_never_chooses_offsets_that_a_file_may_stand_for(commit, newest, resumed):
    batch = Segment.resume(commit, newest, log_start=3)
    batch.close()
    assert (batch.start, batch.stop) == resumed


def test_the_latest_in_a_folder_goes_by_time_and_not_by_file(tmp_path):
    write(tmp_path / "sink", 0, result("a", "human", recipe="zzzz"), result("a", "unsafe", recipe="aaaa"), times=[1, 2])
    clipmill(None, "export", tmp_path / "latest.jsonl", "--from", tmp_path / "sink", "--latest")
    assert [row.tag["primary_category"] for row in read_outcomes(tmp_path / "latest.jsonl")] == ["unsafe"]


def test_a_folder_of_version_1_can_be_read_and_continued():
    assert [row.job_id for row in read_outcomes(SAMPLE)] == ["a", "b"]
    assert read_outcomes(SAMPLE)[0] == Result.model_validate(
        result("a", recipe=DEFAULT.hash, metadata={"shard": 7}, novel=[1])
    )
    folder = SinkFolder(locate(SAMPLE, Settings().sources), Settings())
    assert (folder.group, folder.last_ranges()) == ("clipmill-sink-0a1b2c3d", {0: range(2)})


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
