"""For producers in Python: submit jobs and read their outcomes."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from clipmill.errors import ClipmillError, ConfigError, JobError
from clipmill.kafka import Publisher, describe_topic, topic_offsets
from clipmill.kafka.cancellations import cancel_submission
from clipmill.kafka.client.topics import ensure_topics
from clipmill.kafka.counts import submission_names
from clipmill.kafka.results import open_letters, read_results, topic_holes
from clipmill.kafka.submissions import job_batches, max_job_bytes, name_headers, readable, record_size
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.result import Result
from clipmill.settings.load import load_settings

if TYPE_CHECKING:
    from clipmill.kafka.job_recipes import JobRecipe

_FOLLOW_SECONDS = 1
_PARTIAL = "Give partial=True to go on with the rest"


class Client:
    """Takes its settings as the commands do: from `CLIPMILL_KAFKA__*`, over the YAML file `config`.

    It connects on first use. Every method blocks and raises ClipmillError. Use one client a thread.
    """

    def __init__(self, bootstrap_servers: str | None = None, *, config: str | Path | None = None) -> None:
        overrides = [f"kafka.bootstrap_servers={bootstrap_servers}"] if bootstrap_servers else []
        self._settings = load_settings(Path(config) if config else None, overrides).kafka
        self._publisher: Publisher | None = None
        self._max_bytes: dict[str, int] = {}
        self._published: set[str] = set()

    def submit(
        self,
        jobs: Job | Iterable[Job],
        *,
        name: str | None = None,
        recipe: str | Path | None = None,
        urgent: bool = False,
    ) -> int:
        """Send jobs, and return their number once the broker has them all. After an error, some may have gone.

        `name` is what `cancel` and `clipmill status` know them by. `recipe` is a file, which is published, or the name
        or hash of a built-in or published recipe. `urgent` jobs start before the backlog.
        """
        sent, headers = 0, name_headers(name)
        topic = self._settings.urgent_topic if urgent else self._settings.jobs_topic
        try:
            if topic not in self._max_bytes:
                if urgent:
                    ensure_topics(self._settings, topic)
                self._max_bytes[topic] = max_job_bytes(self._settings, topic)
            chosen = None if recipe is None else self._recipe(str(recipe))
            self._publisher = self._publisher or Publisher(self._settings, compress=True)
            values = (
                _encoded(job, chosen, self._max_bytes[topic]) for job in ([jobs] if isinstance(jobs, Job) else jobs)
            )
            for batch in job_batches(values, topic, headers):
                self._publisher.publish(batch)
                sent += len(batch)
        except BaseException as error:
            self.close()
            error.add_note(f"The broker had confirmed the first {sent:,} jobs.")
            raise
        return sent

    def _recipe(self, given: str) -> "JobRecipe":
        # Recipes load numpy, which most producers do without.
        from clipmill.kafka.job_recipes import JobRecipe

        chosen = JobRecipe.find(given, self._settings)
        if chosen.reference not in self._published:
            chosen.publish(self._settings)
            self._published.add(chosen.reference)
        return chosen

    def cancel(self, name: str) -> None:
        """Have the workers end the unfinished jobs that were sent under this name as `cancelled` failures."""
        name_headers(name)
        cancel_submission(self._settings, name)
        topics = readable(self._settings, *self._settings.job_topics, *self._settings.splitter.job_topics)
        if not any(name in submission_names(self._settings, topic) for topic in topics):
            raise ConfigError(f"no job has the submission name {name!r}, so nothing was cancelled")

    def results(self, *, follow: bool = False, partial: bool = False) -> Iterator[Result]:
        """Every committed result so far, and with `follow` those to come. A job that ran twice has two.

        It raises an error if results were deleted before it had read them, unless `partial` accepts that.
        """
        settings, topic = self._settings, self._settings.results_topic
        read: dict[str, dict[int, int]] = {}  # by the topic's id, since one that is made again starts at 0
        while True:
            ends = read.setdefault(describe_topic(settings, topic).id, {})
            held = topic_offsets(settings, topic)
            if not partial and (gone := sum(max(0, its.start - ends.get(n, 0)) for n, its in held.items())):
                raise ConfigError(f"{gone:,} offsets of {topic} were deleted before they were read. {_PARTIAL}")
            unread = {number: range(max(ends.get(number, 0), its.start), its.stop) for number, its in held.items()}
            yield from (result for _, result in read_results(settings, unread))
            if not follow:
                return
            ends |= {number: its.stop for number, its in held.items()}
            time.sleep(_FOLLOW_SECONDS)

    def failures(self, *, partial: bool = False) -> Iterator[Failure]:
        """The dead letters so far that have not been replayed. `partial` is as for `results`."""
        for hole in [] if partial else topic_holes(self._settings, self._settings.dead_letters_topic):
            raise ConfigError(f"{hole}. {_PARTIAL}")
        return (letter.failure for letter in open_letters(self._settings))

    def close(self) -> None:
        self._max_bytes.clear()
        if self._publisher is not None:
            self._publisher.close()
            self._publisher = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _encoded(job: Job, recipe: "JobRecipe | None", max_bytes: int) -> tuple[str, bytes]:
    if not isinstance(job, Job):
        raise TypeError(f"submit takes Job objects, not {type(job).__name__}; make one with Job(url=...)")
    try:
        value = (recipe.apply(job) if recipe else job).to_json()
    except JobError as error:
        raise ConfigError(f"job {job.id}: {error}") from None
    if record_size(value) > max_bytes:
        raise ClipmillError(f"job {job.id} is {len(value):,} bytes, too large for the topic; send less metadata")
    return job.url, value
