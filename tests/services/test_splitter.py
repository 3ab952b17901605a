"""A video's outcome and its shots' jobs are committed together, whatever is killed."""

import json
import random
import shutil
import time
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from clipmill.kafka.client.topics import ensure_topics, splitter_topics
from clipmill.kafka.dlq.replay import LetterFilter, ReplayStatus, replay
from tests.support.campaigns import clipmill
from tests.support.topics import wait_for
from tests.support.videos import write_video

SHOT_FRAMES = 8


def scene(number, width, height):
    colours = np.random.default_rng(number // SHOT_FRAMES).integers(30, 255, (6, 6, 3), np.uint8)
    return np.asarray(Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST))


def reel(path, shots):
    return str(write_video(path, shots * SHOT_FRAMES, paint=scene, options={"preset": "ultrafast"}))


@pytest.fixture
def start(topics, workers):
    ensure_topics(topics.settings, topics.settings.urgent_topic, *splitter_topics(topics.settings))

    def start(*traps):
        return workers.start(
            command=["tests.support.splitter_main", "short-transactions", *traps], split__min_seconds=0
        )

    return start


def values(topics, topic):
    return [json.loads(message.value()) for message in topics.read_all(topic)]


def test_no_shot_is_lost_or_doubled_when_splitters_are_killed(topics, workers, start):
    splitter, folder = topics.settings.splitter, workers.video.parent
    short, long = reel(folder / "short.mp4", 5), reel(folder / "long.mp4", 2000)
    videos = {f"video-{number}": (short, 5) for number in range(60)} | {"long": (long, 2000)}
    topics.submit(*({"url": url, "job_id": name} for name, (url, _) in videos.items()), topic=splitter.jobs_topic)

    assert start("die-before-commit").exit_status() == -9
    assert start("die-after-commit").exit_status() == -9
    chance = random.Random(1)
    for _ in range(2):
        victim = start()
        victim.wait_for_event("partition adopted")
        time.sleep(chance.uniform(0, 1))
        victim.kill()
    start()
    wait_for(lambda: len(topics.read_all(splitter.results_topic)) + len(topics.dead_letters()) >= len(videos), 300)

    results, jobs = values(topics, splitter.results_topic), values(topics, topics.settings.jobs_topic)
    assert Counter(result["job_id"] for result in results) == Counter(videos.keys())
    assert Counter(job["job_id"] for job in jobs) == Counter({shot for result in results for shot in result["shots"]})
    assert Counter((job["url"], job["start_frame"], job["end_frame"]) for job in jobs) == Counter(
        (url, shot * SHOT_FRAMES, (shot + 1) * SHOT_FRAMES - 1)
        for url, shots in videos.values()
        for shot in range(shots)
    )


def test_a_splitter_with_a_wrong_root_keeps_its_backlog_for_one_with_the_right_root(topics, workers, start):
    video, splitter = reel(workers.video.with_name("good.mp4"), 1), topics.settings.splitter
    topics.submit(*({"url": video, "job_id": f"video-{n}"} for n in range(60)), topic=splitter.jobs_topic)
    workers.settings |= {"pipeline__backoff_seconds": 0.1, "worker__drain_seconds": 0}
    right, workers.settings["sources__local_roots"] = workers.settings["sources__local_roots"], ["/elsewhere"]
    wrong = start()
    wrong.wait_for_event("an outage began")
    assert "sources.local_roots" in wrong.events("an outage began")[0]["reason"]
    workers.settings["sources__local_roots"] = right
    assert wrong.stop() == 0

    start()
    wait_for(lambda: len(topics.read_all(splitter.results_topic)) + len(topics.dead_letters()) >= 60)
    assert not topics.dead_letters()


def test_a_submission_is_followed_from_videos_to_urgent_shots_and_a_bad_video_is_replayed(topics, workers, start):
    good, broken = reel(workers.video.with_name("good.mp4"), 2), workers.video.with_name("broken.mp4")
    broken.write_text("<html>Not found</html>")
    (manifest := workers.folder / "videos.csv").write_text(f"url,shard,recipe\n{good},6,economy\n{broken},7,\n")
    reading = (manifest, "--column=recipe=recipe")
    clipmill(topics, "submit", *reading, "--split", "--urgent", "--name=reels")

    def says(*command):
        return " ".join(clipmill(topics, *command).stdout.split())

    start()
    wait_for(lambda: topics.dead_letters() and topics.read_all(topics.settings.splitter.results_topic))
    rows = "videos 2 1 split, 1 dead (1 video_unreadable), 0 pending shots 2 0 done, 0 dead, 2 pending"
    assert rows in says("status")
    assert "2 submitted = 0 labelled + 1 dead + 1 outstanding" in says("reconcile", *reading)

    shutil.move(reel(workers.folder / "good.mp4", 3), broken)
    assert replay(topics.settings, LetterFilter()) == {ReplayStatus.REPLAYED: 1}
    workers.start()
    topics.wait_for_outcomes(6)
    assert "videos 2 2 split, 0 dead, 0 pending shots 5 5 done, 0 dead, 0 pending" in says("status")
    account = says("reconcile", *reading)
    assert account.startswith("2 submitted = 2 labelled") and "5 shots = 5 labelled" in account
    details = [result["details"] for result in topics.results()]
    assert {(each["submission"], each["source"]["topic"]) for each in details} == {
        ("reels", topics.settings.urgent_topic)
    }
    shots = [(r["metadata"]["shard"], r["metadata"]["shot"], r["details"]["recipe"]["name"]) for r in topics.results()]
    assert sorted(shots) == [("6", n, "economy") for n in range(2)] + [("7", n, "default") for n in range(3)]


def test_splitters_whose_offsets_expired_split_nothing_again(topics, workers, start):
    splitter, video = topics.settings.splitter, str(reel(workers.video.with_name("reel.mp4"), 2))
    for count, name in enumerate(["first", "second"], 1):
        topics.submit({"url": video, "job_id": name}, topic=splitter.jobs_topic, partition=0)
        running = start()
        wait_for(lambda: running.events("video split"))  # noqa: B023
        assert running.stop() == 0
        assert [result["job_id"] for result in values(topics, splitter.results_topic)] == ["first", "second"][:count]
        topics.admin.delete_consumer_groups([splitter.group_id])[splitter.group_id].result()
