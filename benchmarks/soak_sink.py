"""The soak's sink: its faults, and whether its folder holds each result once or knows its holes."""

from collections import Counter
from contextlib import contextmanager, suppress

import pyarrow.parquet as pq
from confluent_kafka import TopicPartition

from clipmill.labels.sink_listing import sink_listing
from clipmill.settings import Settings
from clipmill.storage.output import locate
from tests.support.topics import wait_for


class SoakSink:
    def __init__(self, topics, workers):
        self._topics, self._workers, self._folder = topics, workers, workers.folder / "sink"
        self._log_start = self._ended = 0
        self._start()

    def _start(self):
        self._process = self._workers.start(command=["clipmill", "sink", str(self._folder), "--roll-seconds=2"])

    def wait_until_started(self):
        self._process.wait_for_event("the sink has started")

    @contextmanager
    def killed(self):
        self._ended += self._process.poll() is not None
        self._process.kill()
        yield
        self._start()

    def delete_a_file(self, dice):
        if files := sorted(self._folder.glob("*/part-*")):
            dice.choice(files).unlink()

    def delete_results(self, before):
        """As retention does."""
        place = TopicPartition(self._topics.settings.results_topic, 0, before)
        [deleting] = self._topics.admin.delete_records([place]).values()
        deleting.result()
        self._log_start = before

    def _stored(self):
        """Read as a user would, without clipmill."""
        columns = (pq.ParquetFile(file).read(["kafka.offset"])[0] for file in self._folder.glob("*/*.parquet"))
        return Counter(offset for column in columns for offset in column.to_pylist())

    def report(self, offsets):
        """Figures and mistakes, given the offsets of all committed results."""
        kept = {offset for offset in offsets if offset >= self._log_start}
        with suppress(AssertionError):
            wait_for(lambda: kept <= self._stored().keys())
        self._ended += self._process.poll() is not None
        stored, holes = self._stored(), sink_listing(locate(self._folder, Settings().sources)).holes
        missing = set(offsets) - stored.keys()
        admitted = sum(int(hole.split()[0].replace(",", "")) for hole in holes if hole[0].isdigit())
        return {"results": len(stored), "taken_by_retention": len(missing - kept), "holes": holes}, {
            "sinks_that_ended_by_themselves": self._ended,
            "in_the_folder_twice_or_uncommitted": stored.total() - len(stored.keys() & set(offsets)),
            "on_the_topic_but_not_in_the_folder": len(missing & kept),
            "missing_from_the_folder_in_silence": max(0, len(missing) - admitted),
        }
