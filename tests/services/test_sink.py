"""Real sinks on a real broker: each result lands once, whatever happens to them."""

import itertools
import json
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pyarrow.parquet as pq
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from clipmill.errors import StoreDown
from clipmill.kafka.recipes import publish_recipe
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
        steady = start_sink(workers, folder)
        for trap in ("intent", "2"), ("file", "1"), ("file", "4"), ("commit", "2"):
            assert start_sink(workers, folder, "KILL", *trap).exit_status() == -signal.SIGKILL
            assert max(landed(folder).values(), default=1) == 1
        for _ in range(2):
            following = start_sink(workers, folder)
            following.wait_for_event("wrote a file")
            time.sleep(dice.random())
            steady.kill()
            steady = following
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
        steady.wait_for_event("took over a partition", 3)
        steady.wait_for_event("wrote a file", 12)
        for zombie in zombies:
            zombie.resume()
        zombies[0].wait_for_event("the sink will try again")
        zombies[1].wait_for_event("wrote a file", 2)
    assert [zombie.stop() for zombie in zombies] == [0, 0]
    wait_for(lambda: stored().keys() >= set(committed), what="every result")
    assert steady.stop() == 0
    assert stored() == Counter(committed)


def test_a_clean_stop_writes_what_is_held_in_the_published_recipes_columns(workers, topics, tmp_path):
    recipe = Recipe(name="people", tasks={"people": {"prompt": "Count them.", "schema": {"type": "integer"}}})
    publish_recipe(topics.settings, recipe)
    publish_results(topics, result("a", recipe=recipe.hash, people=2))
    sink = workers.start(command=["clipmill", "sink", str(tmp_path / "sink"), "--http"])
    sink.wait_for_event("serving health and metrics")
    with httpx.Client(base_url=f"http://127.0.0.1:{sink.events('serving')[0]['port']}", trust_env=False) as http:
        sink.wait_for_event("took over a partition")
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
