"""Ranges, paths and templates; columns that look like a range; clipmill's own files."""

import json
import re

import pytest

from clipmill.errors import ConfigError
from clipmill.manifests import json_rows
from clipmill.schema.job import Job
from tests.support.campaigns import Reading

A = {"url": "/a.mp4"}


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        lines = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / "list").write_text(lines)
        return Reading(tmp_path / "list", columns=columns, **options)

    return read


def spans(reading):
    assert reading.errors == {}
    return [tuple(value for name, value in job.items() if name.startswith(("start", "end"))) for job in reading.jobs]


@pytest.mark.parametrize(
    "cell", ["[2, 4]", "(2.0, 4.0)", "[2. 4.]", "2-4", "0:02 - 0:04", "00:00:02,000 --> 00:00:04,000", "[[2, 4]]"]
)
def test_a_range_fits_in_a_cell(read, cell):
    assert read(f'url,t\n/a.mp4,"{cell}"\n', "t=range_seconds").jobs == [{**A, "start_seconds": 2, "end_seconds": 4}]


@pytest.mark.parametrize(
    ("row", "columns", "expected"),
    [
        ({"t": [[0, 59], [60, 119]]}, "t=range_frames", [(0, 59), (60, 119)]),
        ({"start_ms": 2000, "end_ms": "4,500"}, "start_ms=start_ms end_ms=end_ms", [(2, 4.5)]),
        ({"offset": 0.1, "duration": 0.2}, "duration=duration_seconds offset=start_seconds", [(0.1, 0.3)]),
        ({"a": [0, 4], "b": [2, 6]}, "a=start_seconds b=end_seconds", [(0, 2), (4, 6)]),
        ({"c": [{"a": 0, "b": 2}, {"a": 4, "b": 6}]}, "c.a=start_seconds c.b=end_seconds", [(0, 2), (4, 6)]),
        ({"t": [[0, 2], [4, 6]]}, "t.1=range_seconds", [(4, 6)]),
        ({"t": [2, 4], "start_frame": 120}, "t=range_seconds", [(2, 4)]),
    ],
)
def test_each_target_gives_its_range(read, row, columns, expected):
    assert spans(read([A | row], *columns.split())) == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("[1, 2, 3]", "not [start, end]"), ("[]", "holds 0"), ("[4, 2]", "not after"), ("['a', 'b']", "not a number")],
)
def test_a_wrong_range_spoils_only_its_row(read, cell, cause):
    reading = read(f'url,t\n/a.mp4,"{cell}"\n/b.mp4,\n', "t=range_seconds")
    assert reading.jobs == [{"url": "/b.mp4"}]
    assert cause in reading.errors[2]


def test_the_jobs_of_one_row_have_their_own_ids_and_a_list_can_be_kept_whole(read):
    row = {**A, "job_id": "v", "t": [[0, 2], [0, 2]], "size": [64, 48], "text": ["x", "y"], "tasks": ["caption", "tag"]}
    jobs = read([row], "t=range_seconds", "size=metadata").jobs
    assert [(job["job_id"], job["metadata"], job["tasks"]) for job in jobs] == [
        (job_id, {"size": [64, 48], "text": text}, ["caption", "tag"]) for job_id, text in [("v", "x"), ("v-2", "y")]
    ]


def test_an_option_for_a_column_that_no_row_has_is_refused(read):
    with pytest.raises(ConfigError, match=r"--column begin=start_seconds: there is no column 'begin'.*'url', 'x'"):
        read("url,x\n/a.mp4,1\n", "begin=start_seconds")
    with pytest.raises(ConfigError, match="--url-template: there is no column 'id'"):
        read([A], url_template="/{id}.mp4")
    assert spans(read([A] * 500 + [A | {"begin": 2}], "begin=start_seconds", "task=metadata"))[-1] == (2,)


def test_a_template_keeps_a_cell_as_text(read):
    reading = read("id\na b#1?\n", url_template="https://host/{id}.mp4")
    assert reading.jobs[0]["url"] == "https://host/a%20b%231%3F.mp4"
    reading = read([{"n": 7.0}, {"n": "x"}, {"n": None}], url_template="{n:03d}.mp4", base="/d")
    assert [reading.jobs[0]["url"], *reading.errors] == ["/d/007.mp4", 2, 3]
    with pytest.raises(ConfigError, match=r"write \{column\}"):
        read([A], url_template="{url!r}")


def test_an_object_by_video_id_may_be_larger_than_a_job(read, monkeypatch):
    monkeypatch.setattr(json_rows, "_AHEAD", 200)
    database = {f"v{n}": {"annotations": [{"segment": [0, n + 1], "label": "x"}]} for n in range(50)}
    content = json.dumps({"version": "1.3", "database": database}, indent=1)
    reading = read(content, "annotations.segment=range_seconds", url_template="/{key}.mp4")
    assert spans(reading) == [(0, n + 1) for n in range(50)]
    assert reading.jobs[7]["url"] == "/v7.mp4"


@pytest.mark.parametrize(
    "row",
    [
        {"timestamp": "['0:00:02.000', '0:00:04.000']"},
        {"any name": "0:02 - 0:04"},
        {"parent_start_sec": 2, "parent_end_sec": 4},
        {"videos/top/from_timestamp": 2.0, "videos/top/to_timestamp": 4.0},
        {"offset": 2, "duration": 2},
        {"clip": [{"span": ["00:00:02.000", "00:00:04.000"]}]},
        {"data": {"startMs": 2000, "endMs": 4000}},
        {"strat_seconds": 2, "In": None, "clipend": "0:04"},
        {"starts": [2], "ends": [4]},
    ],
)
def test_what_looks_like_a_range_is_refused_with_the_flags_for_both_readings(read, row):
    with pytest.raises(ConfigError, match="like a range") as error:
        read([A | row])
    use, keep = (re.findall(r"--column '?(.+?=\w+)", part) for part in str(error.value).split("already cut"))
    assert spans(read([A | row], *use)) == [(2, 4)]
    assert read([A | row], *keep).jobs == [{**A, "metadata": {name: cell for name, cell in row.items() if cell}}]


def test_a_range_is_refused_however_late_it_comes(read):
    reading = read("url,clip_end\n" + "/a.mp4,\n" * 300 + "/b.mp4,4\n")
    assert (len(reading.jobs), [*reading.errors]) == (300, [302])


@pytest.mark.parametrize(
    "row",
    [
        {"resolution": [720, 1280], "bbox": [[1, 2], [3, 4]], "noun_classes": [3, 11], "age": "3-5"},
        {"recording_start": "2025-01-02T03:04", "recording_end": "2025-01-02T04:04", "duration": 60},
        {"session_start": 1700000000, "session_end": 1700000060, "timestamp": 12.5},
        {"end_effector": [0.1, 0.2], "size_in_frames": 90, "clip_size": [64, 96], "weekend": 1, "is_end": True},
        {"conversations": [{"from": "human", "value": "1-2"}], "start": "kitchen", "time": "12:30"},
        {"metadata": {"start": 2, "end": 4}},
        {"start_seconds": 0, "end_seconds": 2, "parent_start_sec": 10, "parent_end_sec": 12},
    ],
)
def test_other_values_raise_no_doubt(read, row):
    assert len(read([A | row]).jobs) == 1


@pytest.mark.parametrize("cell", ["['Pick cube']", "pick up the cube"])
def test_a_robots_task_is_not_taken_for_a_recipes(read, cell):
    with pytest.raises(ConfigError, match=r"no name of a recipe's task.*--column tasks=metadata"):
        read(f"url,tasks\n/a.mp4,{cell}\n")
    assert read(f"url,tasks\n/a.mp4,{cell}\n", "tasks=metadata").jobs == [{**A, "metadata": {"tasks": cell}}]


def test_an_inventorys_keys_are_decoded_where_it_is_surely_one(read):
    key, url = "my+clip%281%29.mp4", "s3://clips/my clip(1).mp4"
    versions = f'"clips","{key}","v2","true","false"\n"clips","old.mp4","v1","false","false"\n'
    assert read(versions).jobs == [{"url": url}]
    assert read(f"bucket,key\nclips,{key}\n", url_template="s3://{bucket}/{key:unquote}").jobs[0]["url"] == url


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_recipe_is_a_field_by_an_option_or_beside_a_schema_version(read, separators):
    def jobs(row, *columns):
        return read(json.dumps(row, separators=separators), *columns).jobs

    row = {**A, "recipe": "economy"}
    assert (
        jobs(row) == jobs(row | {"schema_version": 1}, "recipe=metadata") == [{**A, "metadata": {"recipe": "economy"}}]
    )
    assert jobs(row, "recipe=recipe") == jobs(row | {"schema_version": 1}) == [row]


def test_a_manifests_own_answers_stay_metadata_and_a_jobs_leave_its_id_alone(read):
    row = {**A, "answers": {"caption": "A dog.", "mood": None}}
    assert read([row]).jobs == [{**A, "metadata": {"answers": row["answers"]}}]
    assert read(Job(**row).to_json().decode()).jobs == read([row], "answers=answers").jobs == [row]
    assert Job(**row).id == Job(**A).id


def test_a_failure_is_a_job_again_only_if_it_was_of_a_whole_video(read):
    failure = {"schema_version": 1, **A, "error": {"code": "source_unavailable", "message": "503"}}
    reading = read([failure | {"job_id": Job(**A).id}, failure | {"job_id": Job(**A, end_frame=9).id}])
    assert reading.jobs == [{**A, "job_id": Job(**A).id}]
    assert "does not say what range" in reading.errors[2]


def test_a_template_makes_no_job_of_a_lone_header_or_a_code_fence(read):
    assert read("Start Frame,End Frame\n", url_template="/a.mp4").jobs == []
    fenced = read("```csv\nid,label\na,one\n```\n", url_template="/{id}.mp4")
    assert ([job["url"] for job in fenced.jobs], fenced.errors) == (["/a.mp4"], {})
