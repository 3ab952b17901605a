"""Urgent, cancelled and deferred jobs, and recipes that jobs name, on real Kafka."""

import json
import shutil
from collections import Counter

from confluent_kafka import TopicPartition

from clipmill.campaign.status import Observer
from clipmill.kafka import describe_topic, read_dead_letters
from clipmill.kafka.cancellations import cancel_submission
from clipmill.kafka.client.topics import ensure_topics
from clipmill.kafka.dlq.replay import LetterFilter, ReplayStatus, dismiss, replay
from clipmill.kafka.outages import read_gaps, read_outages
from clipmill.kafka.recipes import publish_recipe
from clipmill.recipes import Recipe
from tests.support.campaigns import clipmill, write_jobs
from tests.support.monitoring import address_of, get, scrape
from tests.support.topics import headers_of, wait_for


def named(submission):
    return {"headers": {"clipmill.submission": submission}}


def test_urgent_jobs_start_before_the_backlog_and_outlast_a_kill(topics, workers):
    urgent = topics.settings.urgent_topic
    ensure_topics(topics.settings, urgent)
    topics.submit(*workers.jobs(30, "hold"))
    topics.submit(*workers.jobs(3, "first"), topic=urgent)
    workers.flag("hold")
    worker = workers.start(pipeline__max_jobs=3)
    wait_for(lambda: sum(name.startswith("hold") for name in workers.runs()) == 3)
    assert {result["job_id"] for result in topics.results()} == {"first-0", "first-1", "first-2"}

    topics.submit(*workers.jobs(3, "second"), topic=urgent)
    worker.kill()
    workers.start(pipeline__max_jobs=6)
    topics.wait_for_outcomes(6)
    assert {result["job_id"] for result in topics.results()[3:]} == {"second-0", "second-1", "second-2"}
    workers.flag("hold", raised=False)
    topics.wait_for_outcomes(36)
    assert Counter(result["job_id"] for result in topics.results()).most_common(1)[0][1] == 1
    assert topics.results()[0]["details"]["source"]["topic"] == urgent


def test_a_cancelled_submission_ends_unrun_spares_others_and_can_be_replayed(topics, workers):
    workers.flag("hold")
    sent = topics.submit(*workers.jobs(200, "hold"), **named("mistake"))
    sent += topics.submit(*workers.jobs(5), **named("wanted"))
    workers.start(pipeline__max_jobs=4)
    wait_for(lambda: sum(name.startswith("hold") for name in workers.runs()) == 4)
    cancel_submission(topics.settings, "mistake")
    assert topics.settle() == Counter(sent)
    assert Counter(headers_of(letter)["clipmill.error.code"] for letter in topics.dead_letters()) == {"cancelled": 200}
    assert [result["details"]["submission"] for result in topics.results()] == ["wanted"] * 5
    assert sum(name.startswith("hold") for name in workers.runs()) == 4

    workers.flag("hold", raised=False)
    assert replay(topics.settings, LetterFilter()) == {ReplayStatus.CANCELLED: 200}
    assert replay(topics.settings, LetterFilter(submissions=frozenset({"mistake"})), limit=3) == {
        ReplayStatus.REPLAYED: 3
    }
    topics.wait_for_outcomes(208)
    assert [result["details"]["submission"] for result in topics.results()[5:]] == ["mistake"] * 3


def test_jobs_of_a_missing_root_are_deferred_block_nothing_and_come_back_once(topics, workers):
    mount = workers.folder / "mount"
    jobs = [
        job for n in range(60) for job in (workers.job(f"late-{n}", url=f"{mount}/tiny.mp4"), workers.job(f"ok-{n}"))
    ]
    sent = topics.submit(*jobs, **named("both"))
    settings = {"sources__local_roots": [str(workers.video.parent), str(mount)], "pipeline__max_jobs": 2}
    worker = workers.start(**settings)
    topics.wait_for_outcomes(60)
    assert {result["job_id"] for result in topics.results()} == {f"ok-{n}" for n in range(60)}
    assert str(mount) in str(wait_for(lambda: read_outages(topics.settings)))
    address = address_of(worker)
    assert (ready := get(f"{address}/readyz")).status_code == 200 and str(mount) in ready.text
    assert str(mount) in next(
        line for line in get(f"{address}/metrics").text.splitlines() if line.startswith("clipmill_waiting_for{")
    )
    assert scrape(address).value("clipmill_deferred_total") >= 40

    def counts():
        status = observer.look("both")
        return status.total, status.done, status.pending

    observer, manifest = Observer(topics.settings), write_jobs(workers.folder / "jobs.jsonl", jobs)
    wait_for(lambda: counts() == (120, 60, 60) and observer.look().deferred >= 40)
    assert str(mount) in str(observer.look().waiting_for)
    account = clipmill(topics, "reconcile", manifest)
    assert account.stdout == "120 submitted = 60 labelled + 0 dead + 60 outstanding\n"
    assert str(mount) in account.stderr

    worker.kill()
    shutil.copytree(workers.video.parent, mount)
    workers.start(**settings)
    topics.wait_for_outcomes(120)
    assert topics.settle() == Counter(sent)
    assert not topics.dead_letters()
    assert {result["details"]["submission"] for result in topics.results()} == {"both"}
    assert counts() == (120, 120, 0)
    assert clipmill(topics, "reconcile", manifest).exit_code == 0


def test_a_running_worker_takes_up_recipes_and_a_bad_one_harms_no_other_job(topics, workers, tmp_path):
    trial = Recipe(name="trial", tasks={"title": {"prompt": "Give it a title."}})
    huge = Recipe(name="huge", tasks={"essay": {"prompt": "Write.", "generation": {"max_tokens": 99_000}}})
    (tmp_path / "file.yaml").write_text("extends: default")
    publish_recipe(topics.settings, huge)
    forged = json.dumps({"schema_version": 1, "recipe": {"name": "x", "tasks": {"other": {"prompt": "Else."}}}})
    worker = workers.start(worker__recipe_wait_seconds=15)
    names = [None, "economy", trial.hash, "trial", huge.hash, str(tmp_path / "file.yaml")]
    topics.submit(*(workers.job(f"job-{n}", recipe=name) for n, name in enumerate(names)))
    wait_for(lambda: worker.events("result"))
    publish_recipe(topics.settings, trial)
    topics.submit(forged.encode(), topic=topics.settings.recipes_topic, partition=0, key=trial.hash)
    topics.wait_for_outcomes(6)
    recipes = {result["job_id"]: result["details"]["recipe"]["name"] for result in topics.results()}
    assert recipes == {"job-0": "default", "job-1": "economy", "job-2": "trial", "job-3": "trial"}
    errors = {letter.failure.job_id: letter.failure.error for letter in read_dead_letters(topics.settings)}
    assert {error.code for error in errors.values()} == {"unknown_recipe"}
    assert ("does not fit" in errors["job-4"].message, "not published" in errors["job-5"].message) == (True, True)

    worker.stop()
    topics.submit(workers.job("off", recipe=trial.hash))
    workers.start(worker__published_recipes=False)
    topics.wait_for_outcomes(7)
    assert "worker.published_recipes" in headers_of(topics.dead_letters()[-1])["clipmill.error.message"]


def test_a_letter_is_closed_by_dismissing_it_or_by_a_later_result_of_its_recipe(topics, workers):
    absent = str(workers.video.with_name("absent.mp4"))
    topics.submit(workers.job("fine"))
    workers.start()
    topics.wait_for_outcomes(1)
    topics.submit(*(workers.job(name, url=absent) for name in ("hopeless", "mended", "trial")))
    topics.wait_for_outcomes(4)
    topics.submit(workers.job("mended"), workers.job("trial", recipe="economy"))
    topics.wait_for_outcomes(6)
    assert dismiss(topics.settings, LetterFilter(job_ids=frozenset({"hopeless", "mended"}))) == 1
    expected = {ReplayStatus.DISMISSED: 1, ReplayStatus.LABELLED: 1, ReplayStatus.REPLAYED: 1}
    assert replay(topics.settings, LetterFilter(), dry_run=True) == expected


def test_jobs_that_retention_took_before_the_first_commit_are_reported(topics, workers):
    sent = topics.submit(*workers.jobs(10), partition=0)
    for deletion in topics.admin.delete_records([TopicPartition(topics.settings.jobs_topic, 0, 6)]).values():
        deletion.result()
    worker = workers.start()
    assert topics.settle() == Counter(sent[6:])
    assert "offsets 0 to 5 of partition 0" in worker.events("jobs were lost")[0]["error"]
    assert [(gap.partition, gap.start, gap.stop) for gap in wait_for(lambda: read_gaps(topics.settings))] == [(0, 0, 6)]


def test_a_worker_creates_its_topics_and_does_so_again_when_one_is_deleted(topics, workers):
    urgent = topics.settings.urgent_topic
    workers.start().wait_for_event("partition adopted")
    workers.flag("hold")
    topics.submit(workers.job("hold"), topic=urgent)
    wait_for(workers.runs)
    first = describe_topic(topics.settings, urgent).id
    topics.admin.delete_topics([urgent])[urgent].result()
    workers.flag("hold", raised=False)
    topics.submit(workers.job("after"))
    wait_for(lambda: "after" in {result["job_id"] for result in topics.results()})
    assert describe_topic(topics.settings, urgent).id != first
