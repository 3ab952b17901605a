"""For producers in Python: submit jobs and read their outcomes."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from clipmill.errors import ClipmillError
from clipmill.kafka import Publisher, describe_topic, topic_offsets
from clipmill.kafka.results import open_letters, read_results
from clipmill.kafka.submissions import job_batches, record_size
from clipmill.messages import Failure, Job, Result
from clipmill.settings.load import load_settings

_FOLLOW_SECONDS = 1


class Client:
    """Takes its settings as the commands do: from `CLIPMILL_KAFKA__*`, over the YAML file `config`.

    It connects on first use. Every method blocks and raises ClipmillError. Use one client a thread.
    """

    def __init__(self, bootstrap_servers: str | None = None, *, config: str | Path | None = None) -> None:
        overrides = [f"kafka.bootstrap_servers={bootstrap_servers}"] if bootstrap_servers else []
        self._settings = load_settings(Path(config) if config else None, overrides).kafka
        self._publisher: Publisher | None = None
        self._max_bytes = 0

    def submit(self, jobs: Job | Iterable[Job]) -> int:
        """Send jobs, and return their number once the broker has them all. After an error, some may have gone."""
        sent = 0
        try:
            if self._publisher is None:
                self._max_bytes = describe_topic(self._settings, self._settings.jobs_topic).max_message_bytes
                self._publisher = Publisher(self._settings, compress=True)
            values = map(self._encoded, [jobs] if isinstance(jobs, Job) else jobs)
            for batch in job_batches(values, self._settings.jobs_topic):
                self._publisher.publish(batch)
                sent += len(batch)
        except BaseException as error:
            self.close()
            error.add_note(f"The broker had confirmed the first {sent:,} jobs.")
            raise
        return sent

    def _encoded(self, job: Job) -> tuple[str, bytes]:
        if not isinstance(job, Job):
            raise TypeError(f"submit takes Job objects, not {type(job).__name__}; make one with Job(url=...)")
        value = job.to_json()
        if record_size(value) > self._max_bytes:
            raise ClipmillError(f"job {job.id} is {len(value):,} bytes, too large for the topic; send less metadata")
        return job.url, value

    def results(self, *, follow: bool = False) -> Iterator[Result]:
        """Every committed result so far, and with `follow` those to come. A job that ran twice has two."""
        read: dict[int, int] = {}
        while True:
            held = topic_offsets(self._settings, self._settings.results_topic)
            unread = {number: range(max(read.get(number, 0), its.start), its.stop) for number, its in held.items()}
            yield from (result for _, result in read_results(self._settings, unread))
            if not follow:
                return
            read = {number: its.stop for number, its in held.items()}
            time.sleep(_FOLLOW_SECONDS)

    def failures(self) -> Iterator[Failure]:
        """The dead letters so far that have not been replayed."""
        return (letter.failure for letter in open_letters(self._settings))

    def close(self) -> None:
        if self._publisher is not None:
            self._publisher.close()
            self._publisher = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
