"""Every format takes a list up to the stated limits, and names the limit past them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipmill.errors import ConfigError
from clipmill.manifests.row import LONGEST_CELL, LONGEST_ROW, MOST_COLUMNS
from tests.support.campaigns import Reading

TEXTS = {
    "csv": lambda rows: "".join(",".join(cells) + "\n" for cells in [rows[0], *(row.values() for row in rows)]),
    "lines": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "array": json.dumps,
    "objects": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
    "keyed": lambda rows: json.dumps({f"v{number}": row for number, row in enumerate(rows)}),
}
FORMS = [*TEXTS, "parquet"]


@pytest.fixture
def read(tmp_path):
    def read(form, rows):
        if form == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), tmp_path / "list")
        else:
            (tmp_path / "list").write_text(TEXTS[form](rows))
        return Reading(tmp_path / "list")

    return read


def wide(columns):
    return [{f"{'a long name ' * 6}{number}": "1" for number in range(columns - 1)} | {"url": "/a.mp4"}]


def long(length):
    return [{"url": "/a.mp4", "note": "x" * length}, {"url": "/b.mp4", "note": "x"}]


@pytest.mark.parametrize("form", FORMS)
def test_columns(read, form):
    assert len(read(form, wide(MOST_COLUMNS - 1)).jobs[0]["metadata"]) >= MOST_COLUMNS - 2
    with pytest.raises(ConfigError, match=r"it has 20,00\d columns, and the limit is 4,096"):
        read(form, wide(20_000))


@pytest.mark.parametrize("form", FORMS)
def test_a_cell(read, form):
    assert len(read(form, long(LONGEST_CELL)).jobs[0]["metadata"]["note"]) == LONGEST_CELL
    reading = read(form, long(5_000_000))
    assert [job["url"] for job in reading.jobs] == ["/b.mp4"]
    [error] = reading.errors.values()
    assert "'note' holds 5,000,000 characters, and the limit is 2,097,152" in error


@pytest.mark.parametrize("form", ["csv", "array"])
def test_a_row_whose_end_is_out_of_reach_stops_the_reading(read, form):
    with pytest.raises(ConfigError, match=r"line \d: .*2,097,152"):
        read(form, long(3 * LONGEST_ROW))


def test_a_line_of_a_plain_list(tmp_path):
    (tmp_path / "list").write_text(f"/{'x ' * 2_500_000}.mp4\n/b.mp4\n")
    reading = Reading(tmp_path / "list")
    assert reading.jobs == [{"url": "/b.mp4"}]
    assert "the limit is 2,097,152" in reading.errors[1]
