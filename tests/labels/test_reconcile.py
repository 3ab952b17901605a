"""`reconcile` and `status` agree with the worker about every record."""

import json

import pytest

from clipmill.errors import Code, ConfigError, JobError, Stage
from clipmill.kafka import Message, Record
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.schema.failure import Failure
from clipmill.schema.result import SplitResult
from tests.support.campaigns import clipmill, commit, numbered_jobs, publish, publish_results, result, write_jobs


def test_the_missing_jobs_keep_their_credentials_and_an_aborted_result_is_none(topics, tmp_path):
    jobs = [{"url": f"https://host/{name}.mp4?X-Amz-Signature=secret", "job_id": name} for name in "abc"]
    publish_results(topics, *[result("a", url="https://host/a.mp4")] * 2, result("of another manifest"))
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


def account(topics, manifest, *options):
    run = clipmill(topics, "reconcile", manifest, "--json", *options)
    return json.loads(run.stdout), run.stderr


def skipped(job_id, rule):
    fields = result(job_id, recipe="bbbb")
    fields["details"]["skipped"] = rule
    return fields


def test_other_recipes_are_stale_and_a_mix_or_a_job_that_has_not_run_is_pointed_out(topics, tmp_path):
    manifest, missing = write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(5)), tmp_path / "missing.jsonl"
    results = [*map(result, "012"), result("0", recipe="bbbb"), skipped("3", "motion"), result("9", recipe="cccc")]
    publish_results(topics, *results)
    topics.submit(*numbered_jobs(5), partition=0)
    commit(topics, {topics.settings.jobs_topic: 2})

    counts, told = account(topics, manifest)
    assert (counts["labelled"], counts["labelled_but_pending"], counts["skipped_by_rule"]) == (4, 2, {"motion": 1})
    assert counts["mixed"] == {"default (aaaa) on qwen": 3, "default (bbbb) on qwen": 2}
    assert "2 of the labelled jobs are still pending" in told
    assert "mix recipes" in told

    labels = write_jobs(tmp_path / "labels.jsonl", results)
    for source, options in [(topics, []), (None, ["--from", labels])]:
        counts, told = account(source, manifest, "--recipe=bbbb", "--missing", missing, *options)
        assert (counts["labelled"], counts["stale"], counts["outstanding"], "mixed" in counts) == (2, 2, 1, False)
        assert [json.loads(line)["job_id"] for line in missing.read_text().splitlines()] == ["1", "2", "4"]
        assert f"`clipmill submit {missing} --again --recipe bbbb`, and add --split if" in told
    with pytest.raises(ConfigError, match="unknown recipe 'bbbc'; the nearest known one is 'bbbb'"):
        account(topics, manifest, "--recipe=bbbc")


def test_a_video_is_labelled_once_all_the_shots_of_its_latest_split_are(topics, tmp_path):
    settings, manifest = topics.settings, write_jobs(tmp_path / "videos.jsonl", numbered_jobs(5))
    clipmill(topics, "submit", manifest, "--split")
    splits = [("0", "xy"), ("0", "ab"), ("1", "cd"), ("2", "efg"), ("3", ""), ("another manifest's", "h")]
    values = [SplitResult(job_id=video, url="", shots=[*shots], seconds={}).to_json() for video, shots in splits]
    publish(settings, [Message(settings.splitter.results_topic, b"", value) for value in values])
    publish_results(topics, *map(result, "ach"), skipped("b", "black_share"))
    for shot in "de":
        failure = Failure.of(shot, JobError(Code.ANSWER_INVALID, Stage.CHECK, "no"))
        record = Record(settings.jobs_topic, 0, 0, 0, None, b"{}", [])
        publish(settings, [dead_letter(record, failure, settings.dead_letters_topic, lambda _: True)])
    run = clipmill(topics, "reconcile", manifest)
    assert run.stdout.splitlines() == [
        "5 submitted = 2 labelled + 1 dead + 2 outstanding",
        "  1 dead of answer_invalid",
        "4 of them are split, and count as labelled once all their shots are",
        "7 shots = 3 labelled + 2 dead + 2 outstanding",
        "  1 of the labelled skipped by black_share",
        "  2 dead of answer_invalid",
    ]
    assert "still has 5 pending" in run.stderr


def test_a_job_that_names_its_recipe_is_labelled_only_by_that_one_and_so_are_its_shots(topics, tmp_path):
    own = ["default", "aaaa", "bbbb", None, "bbbb", "aaaa"]
    jobs = [job | {"recipe": recipe} for job, recipe in zip(numbered_jobs(6), own, strict=True)]
    manifest, missing = write_jobs(tmp_path / "jobs.jsonl", jobs), tmp_path / "missing.jsonl"
    clipmill(topics, "submit", manifest, "--split")
    values = [SplitResult(job_id=video, url="", shots=[f"{video}a"], seconds={}).to_json() for video in "45"]
    publish(topics.settings, [Message(topics.settings.splitter.results_topic, b"", value) for value in values])
    publish_results(topics, *map(result, ["0", "1", "2", "3", "4a", "5a"]))
    counts, _ = account(topics, manifest, "--column", "recipe=recipe", "--missing", missing)
    assert (counts["labelled"], counts["stale"], counts["shots"]["stale"]) == (4, 2, 1)
    assert [json.loads(line)["job_id"] for line in missing.read_text().splitlines()] == ["2", "4"]
    assert "= 4 labelled + 2 stale +" in clipmill(topics, "reconcile", manifest, "--column", "recipe=recipe").stdout
    assert account(topics, manifest, "--column", "recipe=recipe", "--recipe", "aaaa")[0]["labelled"] == 6


def test_a_failure_in_a_file_of_labels_is_dead_unless_the_job_has_a_result(tmp_path):
    failures = [Failure.of(job, JobError(Code.ANSWER_INVALID, Stage.CHECK, "no")).model_dump() for job in "01"]
    labels = write_jobs(tmp_path / "labels.jsonl", [*failures, result("0")])
    counts, _ = account(None, write_jobs(tmp_path / "jobs.jsonl", numbered_jobs(3)), "--from", labels)
    assert (counts["labelled"], counts["dead_by_code"], counts["outstanding"]) == (1, {"answer_invalid": 1}, 1)


def test_the_labels_of_another_clip_with_the_same_id_do_not_count(tmp_path):
    web = "https://host/get?video=1"
    # Each job against a result for frames 300 to 599, which are the seconds 10 to 20, of this URL.
    same = [
        ({"start_frame": 300, "end_frame": 599}, "/a.mp4"),
        ({"start_frame": 300}, "/a.mp4"),
        ({"start_frame": 300, "end_frame": 610}, "/a.mp4"),  # clamped in the first pass
        ({"start_seconds": 9.99, "end_seconds": 19.98}, "/a.mp4"),
        ({"start_seconds": 10, "end_seconds": 21}, "/a.mp4"),
        ({"start_frame": 300, "url": "https://me:pass@host/get?ticket=x&video=1&X-Amz-Signature=y"}, web),
        ({"start_frame": 300, "url": "/home/raw/a.mp4"}, "./raw/a.mp4"),
    ]
    other = [
        ({}, "/a.mp4"),
        ({"start_frame": 300}, "/b.mp4"),
        ({"start_frame": 300, "url": "/home/a.mp4"}, "/a.mp4"),
        ({"start_frame": 300, "url": "https://host/get?video=2"}, web),
        *(({"start_frame": start, "end_frame": end}, "/a.mp4") for start, end in [(299, 599), (300, 598), (300, 600)]),
        *(({"start_seconds": start, "end_seconds": end}, "/a.mp4") for start, end in [(11, 20), (9, 19), (10, 22)]),
    ]
    jobs, results = [], []
    for number, (fields, url) in enumerate(same + other):
        jobs.append(job := {"job_id": str(number), "url": "/a.mp4"} | fields)
        newer = result(str(number), url=url, start_frame=300, end_frame=599)
        newer["details"]["frames"] |= {"indices": [300, 599], "seconds": [0, 9.967]}
        newer["details"]["video"] = {"width": 64, "height": 64, "fps": 30, "codec": "h264"}
        newer["details"]["video"] |= {"start_seconds": 10, "end_seconds": 20}
        results += [result(str(number), url=job["url"], flags=["range_clamped"] * (number == 2)), newer]
    manifest, labels = write_jobs(tmp_path / "jobs.jsonl", jobs), write_jobs(tmp_path / "labels.jsonl", results)
    counts, told = account(None, manifest, "--from", labels, "--missing", missing := tmp_path / "missing.jsonl")
    assert [json.loads(line)["job_id"] for line in missing.read_text().splitlines()] == [*map(str, range(7, 17))]
    assert (counts["labelled"], counts["outstanding"], counts["reused_ids"]) == (7, 10, 10)
    assert "give these jobs new ids" in told
