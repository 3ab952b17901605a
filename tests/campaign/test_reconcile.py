"""`reconcile` and `status` agree with the worker about every record."""

import json

from tests.support.campaigns import clipmill, publish_results, result, write_jobs


def test_the_missing_jobs_keep_their_credentials_and_an_aborted_result_is_none(topics, tmp_path):
    jobs = [{"url": f"https://host/{name}.mp4?X-Amz-Signature=secret", "job_id": name} for name in "abc"]
    publish_results(topics, result("a"), result("a"), result("of another manifest"))
    publish_results(topics, result("b"), abort=True)
    missing = tmp_path / "missing.jsonl"
    run = clipmill(topics, "reconcile", write_jobs(tmp_path / "jobs.jsonl", jobs), "--missing", missing)
    assert (run.exit_code, run.stdout) == (1, "3 submitted = 1 labelled + 0 dead + 2 outstanding\n")
    assert "nothing is pending" in run.stderr
    assert "secret" not in run.output
    assert [json.loads(line)["url"] for line in missing.read_text().splitlines()] == [job["url"] for job in jobs[1:]]
    assert missing.stat().st_mode & 0o077 == 0


def test_jobs_that_another_tool_sent_are_accounted_for_even_if_no_worker_can_parse_them(topics, workers, tmp_path):
    video = str(workers.video)
    sent = [
        json.dumps({"url": video, "start_frame": 1.0, "run_types": ["tag", "caption"]}),
        json.dumps({"url": video, "start_fram": 1}),
        json.dumps({"url": video, "shard": 7}),
        '{"url": ',
        json.dumps(workers.job("hold-1")),
        json.dumps(workers.job("after-the-held-one")),
    ]
    manifest = tmp_path / "jobs.jsonl"
    manifest.write_text("\n".join([*sent, '{"never": "sent"}']))
    workers.flag("hold")
    topics.submit(*(line.encode() for line in sent), partition=0)
    worker = workers.start(worker__drain_seconds=0)
    topics.wait_for_outcomes(5)

    def counts(*arguments):
        return json.loads(clipmill(topics, *arguments, "--json").stdout)

    assert counts("reconcile", manifest) == {
        **{"rows": 7, "repeats": 0, "invalid": 1, "submitted": 6, "labelled": 2, "dead": 3, "outstanding": 1},
        **{"dead_by_code": {"invalid_job": 3}, "missing": 2},
    }
    status = counts("status")
    assert (status["done"], status["dead"], status["pending"]) == (2, 3, 1)
    assert status["seconds_left"] is not None
    assert "invalid_job 3 pending 1 16.6%" in " ".join(clipmill(topics, "status").stdout.split())

    worker.stop()
    clipmill(topics, "dlq", "replay")
    status, account = counts("status"), counts("reconcile", manifest)
    assert (status["total"], status["dead"], status["pending"]) == (6, 0, 4)
    assert (account["dead"], account["outstanding"], account["invalid"]) == (0, 2, 3)
