"""A second pass adds to the first, alike on the topic, in a sink's folder and in a file."""

import json
import threading

import pytest

from clipmill.errors import ConfigError
from clipmill.services.sink.sink import Sink
from clipmill.settings import Settings
from clipmill.storage.output import locate
from tests.labels.test_export import publish_letters
from tests.labels.test_view import failure, later
from tests.support.campaigns import clipmill, publish_results, read_outcomes, result, write_jobs
from tests.support.topics import wait_for

FIRST = [result("robot"), result("unsafe", "unsafe"), result("redone", "human", caption="Wrong.")]
LATER = [
    *(later(job_id, "light", light={"primary_category": "bright", "sub_tags": {}}) for job_id in ("robot", "unsafe")),
    later("robot", "mood", mood="Calm."),
    later("redone", "better", caption="Right."),
    result("mended", "ego"),
]


@pytest.fixture(
    params=["file", pytest.param("topic", marks=pytest.mark.slow), pytest.param("sink", marks=pytest.mark.slow)]
)
def source(request, tmp_path):
    """The topics to run a command with, and the source to give it."""
    if request.param == "file":
        return None, [write_jobs(tmp_path / "labels.jsonl", [*FIRST, failure("mended"), *LATER, failure("robot")])]
    topics = request.getfixturevalue("topics")
    publish_letters(topics, "mended")
    publish_results(topics, *FIRST, *LATER)
    publish_letters(topics, "robot")
    if request.param == "topic":
        return topics, []
    settings, folder = Settings(kafka=topics.settings), tmp_path / "sink"
    sink = Sink(locate(folder, settings.sources), settings, 1 << 20, 0.2)
    (running := threading.Thread(target=sink.run)).start()
    try:
        wait_for(lambda: len(read_outcomes(folder)) == len(FIRST + LATER))
    finally:
        sink.stop()
        running.join()
    with pytest.raises(ConfigError, match="is inside a sink's folder"):
        clipmill(None, "export", folder / "exports" / "all.parquet", "--from", folder)
    return None, [folder]


def test_every_reader_sees_one_row_a_clip_with_the_newest_answer_to_each_task(source, tmp_path):
    topics, given = source

    def export(name, *options):
        clipmill(topics, "export", tmp_path / name, *(["--from", *given] if given else []), *options)
        return {row.job_id: row for row in read_outcomes(tmp_path / name)}

    rows = export("all.parquet", "--dead-letters")
    assert len(read_outcomes(tmp_path / "all.parquet")) == 4
    assert {job_id: sorted(row.answers) for job_id, row in rows.items()} == {
        "robot": ["caption", "light", "mood", "tag"],
        "unsafe": ["caption", "light", "tag"],
        "redone": ["caption", "tag"],
        "mended": ["caption", "tag"],
    }
    assert (rows["redone"].caption, rows["robot"].caption) == ("Right.", FIRST[0]["caption"])
    assert export("safe.jsonl", "--without-category", "unsafe").keys() == {"robot", "redone", "mended"}
    assert export("robots.jsonl", "--category", "robot").keys() == {"robot"}
    assert export("light.jsonl", "--recipe", "light", "--without-category", "unsafe").keys() == {"robot"}

    run = clipmill(topics, "report", *given, "--out", tmp_path / "report.html", "--no-thumbnails")
    assert "4 results and 0 failures" in run.stdout
    assert "Wrong." not in (tmp_path / "report.html").read_text()

    manifest = write_jobs(tmp_path / "jobs.jsonl", [{"url": row.url, "job_id": row.job_id} for row in rows.values()])
    run = clipmill(topics, "reconcile", manifest, "--json", *(["--from", *given] if given else []))
    assert (run.exit_code, json.loads(run.stdout)["labelled"]) == (0, 4)
