"""JSON, Parquet, folders, standard input, and where relative paths lead."""

import datetime
import io
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipmill.errors import ConfigError
from clipmill.manifests import json_rows
from clipmill.settings.sources import SourceSettings
from tests.support.campaigns import Reading, write_jobs

ITEMS = [
    {"url": "s3://clips/a.mp4", "start_frame": 300, "end_frame": 599, "run_types": ["caption", "tag"]},
    {"url": "s3://clips/视频.mp4", "job_id": "NA", "metadata": {"shard": 7, "start": None}},
]
JOBS = [{"tasks" if name == "run_types" else name: value for name, value in item.items()} for item in ITEMS]
LINES = [json.dumps(item, ensure_ascii=False) for item in ITEMS]
FORMS = {
    "lines": "\n".join(LINES),
    "lines with commas and a comment": "# clips\n" + ",\r\n\r\n".join(LINES),
    "array": json.dumps(ITEMS),
    "indented array": "// clips\n" + json.dumps(ITEMS, indent=2),
    "indented objects": "\n".join(json.dumps(item, indent=2) for item in ITEMS),
    "numbers as text": "\n".join(LINES).replace("300", '"300"').replace("599", "599.0"),
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_the_batch_scripts_items_are_jobs_in_every_form_of_json(tmp_path, form, encoding):
    (tmp_path / "jobs").write_bytes(FORMS[form].encode(encoding))
    reading = Reading(tmp_path / "jobs")
    assert (reading.jobs, reading.errors) == (JOBS, {})


def test_an_array_is_read_piece_by_piece_with_true_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "_AHEAD", 200)
    (tmp_path / "jobs.json").write_text("[\n" + ",\n".join([*LINES * 50, "7", '"/a.mp4"']) + "\n]\n")
    reading = Reading(tmp_path / "jobs.json")
    assert reading.jobs == [*JOBS * 50, {"url": "/a.mp4"}]
    assert [*reading.errors] == [102]


@pytest.mark.parametrize(("end", "cause"), [("", "no closing"), (',\n{"url": "/b', "line 2: this is not JSON")])
def test_an_array_that_was_cut_off_is_refused(tmp_path, end, cause):
    (tmp_path / "jobs.json").write_text('[{"url": "/a.mp4"}' + end)
    with pytest.raises(ConfigError, match=cause):
        Reading(tmp_path / "jobs.json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"url": "/a.mp4", "start_fram": 3}', "--column start_fram=start_frame"),
        ('{"url": "/a.mp4", "start": 3}', "looks like a range"),
        ('{"url": "/a.mp4", "url": "/b.mp4"}', "'url' appears twice"),
        ('{"url": "/a.mp4", "x": 1, "metadata": {"x": 2}}', "both a column and a key"),
        ('{"url": "/a.mp4", "start_frame": true}', "start_frame"),
        ('{"url": "/a.mp4", "schema_version": 2}', "this release reads 1"),
        ('{"url": 7}', "url"),
        ('{"url": "/a.mp4"', "not JSON"),
        ('{"url": "/a.mp4",', "not JSON"),
        pytest.param('{"x":' * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_wrong_line_spoils_no_other(tmp_path, line, cause):
    (tmp_path / "jobs.jsonl").write_text("\n".join([line, *LINES]))
    reading = Reading(tmp_path / "jobs.jsonl")
    assert reading.jobs == JOBS
    assert cause in reading.errors[1]


def test_extra_keys_become_metadata_and_are_named(tmp_path):
    reading = Reading(write_jobs(tmp_path / "jobs", [{"url": "/a.mp4", "shard": 7, "metadata": {"a": 1}}]))
    assert reading.jobs == [{"url": "/a.mp4", "metadata": {"a": 1, "shard": 7}}]
    assert "kept as metadata: 'shard'" in reading.told


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "url": ["/a.mp4", "/b.mp4", None],
        "Start Frame": [300.0, float("nan"), 1.0],
        "job_id": [1, 2, 3],
        "tasks": [["tag"], None, None],
        "day": [datetime.date(2025, 1, 2), None, None],
        "code": ["007", None, None],
        "__index_level_0__": [5, 6, 7],
    }
    pq.write_table(pa.table(columns), tmp_path / "clips")
    reading = Reading(tmp_path / "clips")
    first = {"url": "/a.mp4", "start_frame": 300, "job_id": "1", "tasks": ["tag"]}
    assert reading.jobs == [
        {**first, "metadata": {"day": "2025-01-02", "code": "007"}},
        {"url": "/b.mp4", "job_id": "2"},
    ]
    assert reading.errors == {3: "the url is blank"}
    (tmp_path / "cut").write_bytes((tmp_path / "clips").read_bytes()[:100])
    with pytest.raises(ConfigError, match="cannot be read as Parquet"):
        Reading(tmp_path / "cut")


def test_standard_input_takes_the_same_forms(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["array"].encode("utf-16"))))
    assert Reading("-").jobs == JOBS


def test_a_folder_gives_its_videos_in_order_and_says_what_it_left(tmp_path, monkeypatch):
    for name in ("b.MP4", "a/c.mkv", "a/._c.mkv", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    reading = Reading(".")
    assert reading.jobs == [{"url": str(tmp_path / name)} for name in ("a/c.mkv", "b.MP4")]
    assert "not named like a video: 2" in reading.told


CAPTIONED = {
    "a.mp4": b"x", "a.n/b.mp4": b"x", "a.part2.mp4": b"x", "a.part2.txt": "第二段。".encode("utf-16"),
    "a.txt": "\ufeffA dog runs.\r\nIt is café brown.\r\n".encode(), "a.webm": b"x", "b.TXT": b"B.", "b.mov": b"x",
    "blank.mp4": b"x", "blank.txt": b"\n", "long.mp4": b"x", "long.txt": b"word " * 20_000,
}  # fmt: skip


@pytest.mark.parametrize("place", ["disk", pytest.param("store", marks=pytest.mark.slow)])
def test_the_text_beside_a_video_is_its_caption(tmp_path, request, place):
    if place == "store":
        s3 = request.getfixturevalue("s3")
        for name, content in CAPTIONED.items():
            s3.put(f"captioned/{name}", content)
        reading = Reading("s3://clips/captioned/", sources=SourceSettings(stores={"s3": s3.store()}))
    else:
        (tmp_path / "captioned/a.n").mkdir(parents=True)
        for name, content in CAPTIONED.items():
            (tmp_path / "captioned" / name).write_bytes(content)
        reading = Reading(tmp_path / "captioned")
    dog = {"caption": "A dog runs.\nIt is café brown."}
    assert {job["url"].partition("/captioned/")[2]: job.get("metadata") for job in reading.jobs} == {
        "a.mp4": dog, "a.n/b.mp4": None, "a.part2.mp4": {"caption": "第二段。"}, "a.webm": dog,
        "b.mov": {"caption": "B."}, "blank.mp4": None, "long.mp4": None,
    }  # fmt: skip
    assert "long.txt is not taken as a caption: it is longer than" in reading.told
    assert "left out" not in reading.told


def test_relative_paths_become_absolute_unless_they_are_in_doubt(tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    for name in ("lists/beside.mp4", "here.mp4", "both.mp4", "lists/both.mp4"):
        (tmp_path / name).touch()
    (tmp_path / "lists/urls").write_text("beside.mp4\n./here.mp4\nboth.mp4\nnowhere.mp4\nC:\\clips\\a.mp4\n")
    monkeypatch.chdir(tmp_path)

    def urls(**options):
        return [job["url"] for job in Reading("lists/urls", **options).jobs]

    assert urls() == [f"{tmp_path}/lists/beside.mp4", f"{tmp_path}/here.mp4"]
    errors = Reading("lists/urls").errors
    assert ["--base" in errors[3], "--base" in errors[4], "Windows" in errors[5]] == [True] * 3
    assert urls(base="s3://clips/") == [f"s3://clips/{name}.mp4" for name in ("beside", "here", "both", "nowhere")]
    assert urls(base="/mnt")[1] == "/mnt/here.mp4"
    assert urls(run_here=True) == [f"{tmp_path}/lists/beside.mp4", "./here.mp4", "nowhere.mp4"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*none\.csv: No such file"):
        Reading(tmp_path / "none.csv")


def test_a_store_prefix_gives_its_videos(s3):
    urls = [s3.put(f"campaign/{name}", b"x") for name in ("a.mp4", "deep/b c.mkv", "readme.txt")]
    sources = SourceSettings(stores={"s3": s3.store()})
    reading = Reading("s3://clips/campaign/", sources=sources)
    assert reading.jobs == [{"url": url} for url in urls[:2]]
    assert "'readme.txt'" in reading.told
