"""A whole campaign, with a real broker and a real worker."""

import json
import shutil

import duckdb

from clipmill import Client
from tests.support.campaigns import clipmill, read_outcomes
from tests.support.scripted import CAPTION, TAG

MESSY = """第一批;;;;

URL ;Start Frame;End Frame;Shard;备注
tiny.mp4;0.0;"1";007;机器人拿起杯子
 tiny.mp4 ; 2 ;;1e5;
;;;;
{videos}/late.mp4;;;008;还没上传
{videos}/broken.mp4;;;009;
tiny.mp4;0;1;007;机器人拿起杯子
"""


def test_a_messy_csv_is_labelled_replayed_reconciled_and_exported(topics, workers, tmp_path, monkeypatch):
    videos = workers.video.parent
    (videos / "broken.mp4").write_bytes(b"not a video" * 100)
    manifest = videos / "clips.csv"
    manifest.write_bytes(MESSY.format(videos=videos).replace("\n", "\r\n").encode("gbk"))

    def status():
        return json.loads(clipmill(topics, "status", "--json").stdout)

    def counts(fields, *names):
        return tuple(fields[name] for name in names)

    def reconcile():
        run = clipmill(topics, "reconcile", manifest, "--json", "--missing", tmp_path / "missing.jsonl")
        return run.exit_code, *counts(json.loads(run.stdout), "submitted", "labelled", "dead", "outstanding")

    submitted = clipmill(topics, "submit", manifest)
    assert submitted.stdout == f"5 rows: 4 sent to {topics.settings.jobs_topic}, 1 repeated\n"
    assert "line 9: repeats line 4" in submitted.stderr
    assert counts(status(), "done", "dead", "pending", "seconds_left", "workers") == (0, 0, 4, None, [])
    assert reconcile() == (1, 4, 0, 0, 4)

    worker = workers.start()
    topics.settle()
    now = status()
    assert counts(now, "total", "done", "dead", "pending", "seconds_left") == (4, 2, 2, 0, 0)
    assert now["dead_by_code"] == {"source_not_found": 1, "video_unreadable": 1}
    assert now["jobs_per_second"] > 0
    assert [member["partitions"] for member in now["workers"]] == [[0, 1, 2]]
    assert reconcile() == (1, 4, 2, 2, 0)

    shutil.copy(workers.video, videos / "late.mp4")
    assert clipmill(topics, "dlq", "replay", "--code", "source_not_found").exit_code == 0
    topics.wait_for_outcomes(5)
    topics.settle()
    assert counts(status(), "total", "done", "dead", "pending") == (4, 3, 1, 0)
    assert reconcile() == (1, 4, 3, 1, 0)

    clipmill(topics, "export", tmp_path / "labels.parquet", "--dead-letters")
    rows = duckdb.execute(
        """SELECT "metadata.Shard", "metadata.备注", start_frame, end_frame, caption, "tag.primary_category",
                  "error.code" FROM read_parquet(?) ORDER BY 1""",
        [str(tmp_path / "labels.parquet")],
    ).fetchall()
    assert rows == [
        ("007", "机器人拿起杯子", 0, 1, CAPTION, TAG["primary_category"], None),
        ("008", "还没上传", 0, 3, CAPTION, TAG["primary_category"], None),
        ("009", None, None, None, None, None, "video_unreadable"),
        ("1e5", None, 2, 3, CAPTION, TAG["primary_category"], None),
    ]
    exported = {outcome.job_id: outcome for outcome in read_outcomes(tmp_path / "labels.parquet")}
    assert exported.keys() == {outcome.job_id for outcome in read_outcomes(None, kafka=topics.settings)}
    for name, value in topics.environment.items():
        monkeypatch.setenv(name, value)
    assert [exported[result.job_id] == result for result in Client().results()] == [True] * 3
    assert [failure.error.code for failure in Client().failures()] == ["video_unreadable"]

    shutil.copy(workers.video, videos / "broken.mp4")
    assert "1 sent" in clipmill(topics, "submit", tmp_path / "missing.jsonl").stdout
    topics.wait_for_outcomes(6)
    assert reconcile() == (0, 4, 4, 0, 0)
    assert (tmp_path / "missing.jsonl").read_text() == ""
    assert worker.stop() == 0
