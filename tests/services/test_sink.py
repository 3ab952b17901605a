"""Real sinks on a real broker: each result lands once, whatever happens to them."""

import hashlib
import itertools
import json
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pyarrow.parquet as pq
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from clipmill.errors import StoreDown
from clipmill.kafka.recipes import publish_recipe
from clipmill.labels.sink_listing import sink_listing
from clipmill.recipes import Recipe
from clipmill.services.sink.folder import SinkFolder
from clipmill.services.sink.sink import Sink
from clipmill.settings import Settings
from clipmill.storage.output import locate
from tests.support.campaigns import publish_results, read_outcomes, result
from tests.support.topics import wait_for


def landed(folder):
    """Counted without clipmill's reader. Half a file would raise."""
    files = folder.glob("*/*.parquet")
    return Counter(job_id for file in files for job_id in pq.ParquetFile(file).read(["job_id"])["job_id"].to_pylist())


def holes(folder):
    return sink_listing(locate(folder, Settings().sources)).holes


@contextmanager
def flowing_results(topics):
    """Results of two recipes keep coming on three partitions, among aborted ones. Yields the committed ids."""
    topic = topics.settings.results_topic
    topics.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    wait_for(lambda: len(topics.admin.list_topics(topic, 30).topics[topic].partitions) == 3)
    producer = topics.producer(**{"transactional.id": topics.settings.group_id})
    producer.init_transactions(60)
    committed, done = [], threading.Event()

    def flow():
        for number in itertools.takewhile(lambda _: not done.wait(0.2), itertools.count()):
            ids = [f"{number}-{n}" for n in range(6)]
            producer.begin_transaction()
            for n, job_id in enumerate(ids):
                producer.produce(topic, json.dumps(result(job_id, recipe="ab"[n % 2])), job_id, partition=n % 3)
            producer.flush(60)
            if number % 5 == 4:
                producer.abort_transaction(60)
            else:
                producer.commit_transaction(60)
                committed.extend(ids)

    with ThreadPoolExecutor() as pool:
        flowing = pool.submit(flow)
        try:
            yield committed
        finally:
            done.set()
        flowing.result()


def start_sink(workers, url, *trap, **settings):
    command = ["tests.support.sink_main", *trap] if trap else ["clipmill", "sink"]
    return workers.start(command=[*command, str(url), "--roll-seconds=1", "--roll-size=5kB"], **settings)


def test_each_result_lands_once_whichever_sink_is_killed_and_when(workers, topics, tmp_path):
    folder, dice = tmp_path / "sink", random.Random(0)
    with flowing_results(topics) as committed:
        # The second file of a batch, and then of the batch after the one that this leaves unfinished.
        for trap in ("file", "2"), ("file", "3"), ("receipt", "2"), ("intent", "2"):
            assert start_sink(workers, folder, "KILL", *trap).exit_status() == -signal.SIGKILL
            assert max(landed(folder).values(), default=1) == 1
            assert holes(folder) == []
        sinks = [start_sink(workers, folder), start_sink(workers, folder)]
        leader = wait_for(lambda: next((sink for sink in sinks if sink.events("wrote a file")), None))
        time.sleep(dice.random())
        leader.kill()
        [steady] = [sink for sink in sinks if sink is not leader]
    wait_for(lambda: landed(folder).keys() >= set(committed), what="every result")
    assert steady.stop() == 0
    assert landed(folder) == Counter(committed)
    assert list(folder.glob("*/.*.partial")), "no sink died in the middle of a file"


def test_sinks_that_wake_after_losing_their_partitions_double_nothing_in_a_store(workers, topics, s3):
    url, stores = "s3://clips/zombies", {"s3": s3.store(access_key_id="admin")}

    def stored():
        return Counter(row.job_id for row in read_outcomes(url, Settings(sources={"stores": stores}).sources))

    with flowing_results(topics) as committed:
        zombies = []
        for moment in ("intent", "file"):
            zombies.append(start_sink(workers, url, "STOP", moment, "2", sources__stores=stores))
            wait_for(lambda: zombies[-1].status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        steady = start_sink(workers, url, sources__stores=stores)
        steady.wait_for_event("wrote a file", 6)
        for zombie in zombies:
            zombie.resume()
        zombies[0].wait_for_event("the sink will try again")
        zombies[1].wait_for_event("wrote a file", 2)
    wait_for(lambda: stored().keys() >= set(committed), what="every result")
    for sink in (*zombies, steady):
        sink.stop()
    assert stored() == Counter(committed)


def test_a_clean_stop_writes_what_is_held_in_the_published_recipes_columns(workers, topics, tmp_path):
    recipe = Recipe(name="people", tasks={"people": {"prompt": "Count them.", "schema": {"type": "integer"}}})
    publish_recipe(topics.settings, recipe)
    publish_results(topics, result("a", recipe=recipe.hash, people=2))
    sink = workers.start(command=["clipmill", "sink", str(tmp_path / "sink"), "--http"])
    sink.wait_for_event("serving health and metrics")
    with httpx.Client(base_url=f"http://127.0.0.1:{sink.events('serving')[0]['port']}", trust_env=False) as http:
        wait_for(lambda: "\nclipmill_sink_unwritten_seconds 0.0\n" not in http.get("/metrics").text)
        assert [http.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 200]
    assert not landed(tmp_path / "sink")
    assert sink.stop() == 0
    assert pq.read_table(tmp_path / "sink")["people"].to_pylist() == [2]


@contextmanager
def running(topics, folder, roll_bytes=1 << 20, roll_seconds=0):
    settings = Settings(kafka=topics.settings)
    sink = Sink(locate(folder, settings.sources), settings, roll_bytes, roll_seconds)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(sink.run)
        try:
            yield sink
        finally:
            sink.stop()
        assert run.result()


def test_a_folder_outlives_its_groups_commits_and_a_new_one_gets_everything(topics, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    publish_results(topics, result("a"), result("b"))
    with running(topics, old, roll_bytes=1, roll_seconds=3600):
        wait_for(lambda: len(landed(old)) == 2)
    group = json.loads(next(old.glob(".sink/topics/*")).read_text())["group"]
    topics.admin.delete_consumer_groups([group])[group].result()
    publish_results(topics, result("c"))
    with running(topics, old), running(topics, new):
        wait_for(lambda: len(landed(old)) == len(landed(new)) == 3)
    assert landed(old) == landed(new) == Counter("abc")


def test_a_sink_says_what_retention_took_and_waits_for_its_store(topics, tmp_path, monkeypatch):
    def down(*_):
        raise StoreDown("the store is down")

    publish_results(topics, result("a"))
    with running(topics, tmp_path):
        wait_for(lambda: landed(tmp_path))
    publish_results(topics, result("deleted"), result("b"))
    [deleting] = topics.admin.delete_records([TopicPartition(topics.settings.results_topic, 0, 3)]).values()
    deleting.result()
    monkeypatch.setattr(SinkFolder, "write", down)
    with running(topics, tmp_path) as sink:
        wait_for(lambda: sink.readiness() == (False, "the store is down"))
        assert sink.health() == (True, "ok")
        monkeypatch.undo()
        wait_for(lambda: "b" in landed(tmp_path) and sink.readiness() == (True, "ok"))
    assert landed(tmp_path) == Counter("ab")
    assert sink.metrics.registry.get_sample_value("clipmill_sink_lost_offsets_total") >= 1
    assert "offsets were deleted from the results topic" in holes(tmp_path)[0]


def send(topics, ids, **record):
    """Without transactions, so that each offset is a result."""
    results = (result(job_id, recipe="c7a9f1a7e17a6135") for job_id in ids)
    topics.submit(*results, topic=topics.settings.results_topic, partition=0, **record)


def catch_up(topics, folder, ids):
    with running(topics, folder):
        wait_for(lambda: landed(folder).keys() == set(ids), what=f"{len(ids)} results")
    assert landed(folder) == Counter(ids)


def make_again(topics):
    topic = topics.settings.results_topic
    topics.admin.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in topics.admin.list_topics(timeout=30).topics)
    topics.create(topic)
    topics.add_partitions(topics.partitions + 1)  # for a new producer


def test_a_topic_that_is_made_again_is_copied_from_its_start_whether_the_sink_runs_or_not(topics, tmp_path):
    ids = [str(number) for number in range(2503)]
    send(topics, ids[:1000])
    catch_up(topics, tmp_path, ids[:1000])
    make_again(topics)
    send(topics, ids[1000:2500])
    with running(topics, tmp_path, roll_seconds=3600) as sink:
        wait_for(lambda: sink.metrics.registry.get_sample_value("clipmill_sink_unwritten_seconds") > 2)
        make_again(topics)
        wait_for(lambda: len(landed(tmp_path)) == 2500, 60)
        send(topics, ids[2500:])
        wait_for(lambda: sink.readiness()[0])
        wait_for(lambda: sink.metrics.registry.get_sample_value("clipmill_sink_unwritten_seconds") > 0)
    catch_up(topics, tmp_path, ids)
    # Only the first time was no sink there to see where the topic ended.
    [hole] = holes(tmp_path)
    assert "deleted while no sink was reading it" in hole
    Path(hole.rpartition(" ")[2]).unlink()
    assert holes(tmp_path) == []


def test_a_folder_that_is_restored_copied_or_emptied_is_filled_again(topics, tmp_path):
    folder, copy = tmp_path / "sink", tmp_path / "copy"
    send(topics, "ab")
    catch_up(topics, folder, "ab")
    shutil.copytree(folder, tmp_path / "older")
    shutil.copytree(folder, copy)
    with running(topics, folder), running(topics, copy):
        for ids in ("cd", "ef"):
            send(topics, ids)
            wait_for(lambda: ids[1] in landed(folder) and ids[1] in landed(copy))  # noqa: B023
        for file in copy.glob("*/part-*"):
            file.unlink()
        wait_for(lambda: len(landed(copy)) == 6)
    shutil.rmtree(folder)
    (tmp_path / "older").rename(folder)
    catch_up(topics, folder, "abcdef")
    assert (landed(copy), holes(copy), holes(folder)) == (Counter("abcdef"), [], [])


def test_a_late_sink_leaves_a_folder_that_no_reader_takes_for_whole(topics, tmp_path):
    send(topics, "abcde")
    [deleting] = topics.admin.delete_records([TopicPartition(topics.settings.results_topic, 0, 3)]).values()
    deleting.result()
    catch_up(topics, tmp_path, "de")
    assert holes(tmp_path) == ["3 offsets were deleted from the results topic before the sink had copied them"]


@pytest.mark.parametrize("topic_is", ["the same", "made again"])
def test_a_folder_of_version_1_is_continued(topics, tmp_path, topic_is):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples" / "sink-v1", tmp_path / "sink")
    name = topics.settings.results_topic
    [marker], [file] = folder.glob(".sink/topics/*"), folder.glob("*/*.parquet")
    marker.rename(marker.with_name(name))
    stamp = pq.ParquetFile(file).read()["kafka.timestamp_ms"][-1].as_py()
    file.rename(file.with_name(file.name.replace("9beff5be", hashlib.sha256(name.encode()).hexdigest()[:8])))
    send(topics, "abc" if topic_is == "the same" else "xyc", timestamp=stamp + (topic_is == "made again"))
    for later in "", "d":
        send(topics, later)
        catch_up(topics, folder, ("abc" if topic_is == "the same" else "abxyc") + later)
    assert len(holes(folder)) == (topic_is == "made again")
