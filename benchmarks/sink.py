"""Speed and memory of `clipmill sink` on one core: `python -m benchmarks.sink 200000`.

The sink is held to one core, and works off a backlog of results on a real broker into a local folder. The time runs
from its start to its exit, so it includes joining the group. The results are then cut into as many files as three
hours of such batches have, and into as many as a file for each partition would make. DuckDB reads both.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
from confluent_kafka.admin import NewPartitions

from benchmarks.campaign import publish_results
from clipmill.kafka import topic_offsets
from devtools.broker import Broker
from tests.support.topics import Topics, wait_for


def run(topics, count, partitions, folder, options):
    topic = topics.settings.results_topic
    if partitions > 1:
        topics.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        wait_for(lambda: len(topics.admin.list_topics(topic, 30).topics[topic].partitions) == partitions)
    publish_results(topics, count)
    total = sum(map(len, topic_offsets(topics.settings, topic).values()))

    def files():
        return [*folder.glob("*/*.parquet")]

    started = time.monotonic()
    core = str(max(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, sys.executable, "-m", "clipmill", "sink", str(folder), *options]
    environment = {**os.environ, **topics.environment, "CLIPMILL_LOG__LEVEL": "error"}
    with subprocess.Popen(command, env=environment) as sink:
        while sum(pq.read_metadata(file).num_rows for file in files()) < total:
            assert sink.poll() is None
            time.sleep(0.5)
        sink.send_signal(signal.SIGTERM)
        _, _, usage = os.wait4(sink.pid, 0)
    seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    places = duckdb.sql(
        f"""SELECT count(*), count(DISTINCT ("kafka.partition", "kafka.offset")) FROM '{folder}/*/*.parquet'"""
    )
    assert places.fetchall() == [(total, total)]
    size = sum(file.stat().st_size for file in files())
    print(f"{total:,} results in {len(files())} files, {size / total:.0f} bytes each")
    print(f"{total / seconds:,.0f} a second; {total / cpu:,.0f} a CPU second")
    print(f"peak memory {usage.ru_maxrss / 1024:.0f} MiB")
    a_day = len(files()) / len([*folder.glob(".sink/batches/*")]) * 86_400 / 300
    table = pq.read_table(folder)
    for count in (round(a_day), round(a_day * partitions)):
        seconds = reading_seconds(table, count // 8)
        print(f"{count:,} files a day; reading {count // 8:,} takes {seconds:.2f} CPU seconds")


def reading_seconds(table, count):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            rows = table[number * len(table) // count : (number + 1) * len(table) // count]
            pq.write_table(rows, f"{folder}/{number}.parquet", compression="zstd")
        started = time.process_time()
        source = f"read_parquet('{folder}/*.parquet', union_by_name = true)"
        assert duckdb.sql(f"SELECT count(*), max(caption) FROM {source}").fetchall()[0][0] == len(table)
        return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--partitions", type=int, default=32)
    parser.add_argument("--roll-seconds", default="10", help="the last files wait for this")
    given = parser.parse_args()
    with Broker() as broker, Topics(broker.address) as topics, tempfile.TemporaryDirectory() as folder:
        run(topics, given.count, given.partitions, Path(folder), ["--roll-seconds", given.roll_seconds])


if __name__ == "__main__":
    main()
