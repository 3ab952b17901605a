"""Timed texts are typed lists in Parquet, which `--where` can search."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipmill.kafka import Record
from clipmill.labels.sink_table import TableBuilder, sink_schema
from clipmill.recipes import Recipe
from clipmill.schema.result import Result
from clipmill.schema.timed import TIMED_TEXTS, is_timed
from tests.support.campaigns import clipmill, read_outcomes, result, write_jobs

TYPE = pa.list_(pa.struct({"start_seconds": pa.float64(), "end_seconds": pa.float64(), "text": pa.string()}))
EARLY = [
    {"text": 'Thank you, "红色".', "end_seconds": 2, "start_seconds": 0},
    {"start_seconds": 2.5, "end_seconds": 4.125, "text": "Goodbye."},
]
LATE = [{"start_seconds": 12, "end_seconds": 13, "text": "thank you"}]
UNLIKE = [[{"start_seconds": 1, "text": "a"}], [LATE[0] | {"who": "b"}], [LATE[0] | {"end_seconds": "13"}], ["a"], "a"]


def exported(path, answers, *flags):
    rows = [result(str(n), speech=answer) for n, answer in enumerate(answers)]
    clipmill(None, "export", path, "--from", write_jobs(path.with_name("rows.jsonl"), rows), *flags)
    return [Result.model_validate(row) for row in rows]


def test_a_reader_knows_them_by_their_shape():
    assert all(map(is_timed, (EARLY, LATE, [])))
    assert not any(map(is_timed, (*UNLIKE, None, [LATE[0] | {"start_seconds": True}])))


@pytest.mark.parametrize("spoken", [EARLY, LATE])
def test_an_export_types_them_though_most_rows_have_none(tmp_path, spoken):
    rows = exported(path := tmp_path / "labels.parquet", [[]] * 3000 + [spoken])
    assert pq.read_schema(path).field("speech").type == TYPE
    assert pq.read_table(path)["speech"].to_pylist().count(spoken) == 1
    assert {row.job_id: row for row in read_outcomes(path)} == {row.job_id: row for row in rows}


@pytest.mark.parametrize("other", UNLIKE[1:])
def test_a_column_that_also_holds_something_else_stays_json(tmp_path, other):
    rows = exported(path := tmp_path / "labels.parquet", [EARLY, other])
    assert pq.read_schema(path).field("speech").type == pa.string()
    assert read_outcomes(path) == rows


@pytest.mark.parametrize(("answers", "found"), [([[], EARLY, LATE, None], ["1"]), ([[], []], [])])
def test_the_manuals_example_finds_what_is_said(tmp_path, answers, found):
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").rglob("*.md"))
    [where] = re.findall(r'--where "(\[s FOR s IN speech.*?)"', manual)
    exported(tmp_path / "all.parquet", answers)
    clipmill(None, "export", tmp_path / "found.jsonl", "--from", tmp_path / "all.parquet", "--where", where)
    assert [row.job_id for row in read_outcomes(tmp_path / "found.jsonl")] == found


def test_a_sink_types_them_and_keeps_whatever_does_not_fit(tmp_path):
    recipe = Recipe.model_validate({"name": "a", "tasks": {"speech": {"prompt": "Listen.", "schema": TIMED_TEXTS}}})
    rows = [result(str(n), speech=answer) for n, answer in enumerate([[], EARLY, LATE, *UNLIKE])]
    builder = TableBuilder(sink_schema(recipe))
    for n, row in enumerate(rows):
        builder.add(Record("results", 0, n, n, None, json.dumps(row).encode(), []))
    pq.write_table(table := builder.table(), tmp_path / "part.parquet")
    assert table["speech"].type == TYPE
    assert table["speech"].to_pylist() == [[], EARLY, LATE, *[None] * len(UNLIKE)]
    assert read_outcomes(tmp_path / "part.parquet") == [Result.model_validate(row) for row in rows]
