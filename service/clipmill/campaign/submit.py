"""Publish a manifest: check all of it, then send whatever an earlier run has not."""

import hashlib
import itertools
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from clipmill.campaign.scratch import Mask, Scratch, scratch_space
from clipmill.campaign.validation import ValidatedManifest, validate
from clipmill.errors import ConfigError, JobError
from clipmill.kafka import (
    BrokerError,
    Fenced,
    MissingTopic,
    Publisher,
    create_topics,
    describe_topic,
    read_topic,
    transactional_id,
)
from clipmill.kafka.submissions import (
    Submission,
    create_submissions_topic,
    job_batches,
    jobs_topic_id,
    publish_batch,
    read_submissions,
)
from clipmill.manifests import Manifest
from clipmill.manifests.manifest import STDIN
from clipmill.messages import parse_job
from clipmill.progress import counted, warn
from clipmill.redact import redact_url
from clipmill.settings.kafka import KafkaSettings

_USUAL_MAX_BYTES = 1 << 20
_EXAMPLES = 3
_MOST_NAMES = 20


@dataclass(frozen=True)
class Choices:
    dry_run: bool = False
    skip_invalid: bool = False
    again: bool = False
    only_new: bool = False
    partitions: int | None = None


@dataclass(frozen=True)
class SubmitResult:
    intake: ValidatedManifest
    sent: int


def submit(manifest: Manifest, settings: KafkaSettings, choices: Choices) -> SubmitResult:
    """A dry run needs no broker."""
    max_bytes = _USUAL_MAX_BYTES if choices.dry_run else _prepare_topics(settings, choices.partitions)
    with scratch_space() as scratch:
        intake = validate(manifest, scratch, max_bytes=max_bytes, warn_all=choices.dry_run or choices.skip_invalid)
        if intake.wrong and not (choices.skip_invalid and intake.jobs.any()):
            raise ConfigError(
                f"{intake.wrong:,} of {intake.rows:,} rows are wrong, so nothing was sent. "
                "Mend them, or give --skip-invalid to send the others"
            )
        if choices.dry_run:
            for url, value in itertools.islice(scratch.rows("manifest", intake.jobs, "url", "value"), _EXAMPLES):
                shown = parse_job(value).model_copy(update={"url": redact_url(url)})
                warn(f"for example: {shown.to_json().decode()[:1000]}")
            return SubmitResult(intake, 0)
        return SubmitResult(intake, _send(manifest, scratch, intake.jobs, settings, choices))


def _prepare_topics(settings: KafkaSettings, partitions: int | None) -> int:
    """Returns the size of the largest job that the topic takes."""
    for name in create_topics(settings, partitions) if partitions else []:
        warn(f"created the topic {name}")
    try:
        topic = describe_topic(settings, settings.jobs_topic)
    except MissingTopic:
        raise ConfigError(
            f"the topic {settings.jobs_topic} does not exist; correct its name, or give --partitions N to create "
            "clipmill's topics (N is the most workers that can share the jobs)"
        ) from None
    if partitions and topic.partitions != partitions:
        warn(f"{topic.name} exists already, and keeps its {topic.partitions} partitions")
    create_submissions_topic(settings)
    return topic.max_message_bytes


def _send(manifest: Manifest, scratch: Scratch, jobs: Mask, settings: KafkaSettings, choices: Choices) -> int:
    digest = hashlib.sha256()
    for (value,) in scratch.rows("manifest", jobs, "value"):
        digest.update(value)
    fresh = Submission(
        digest=digest.hexdigest(),
        topic_id=jobs_topic_id(settings),
        manifests=[manifest.identity],
        total=int(jobs.sum()),
        position=0,
        only_new=choices.only_new,
        at=datetime.now(UTC),
    )
    name = transactional_id(settings, f"submit-{settings.jobs_topic}-{fresh.digest[:16]}")
    # The publisher comes first: it fences an earlier run of these jobs, whose progress is then final.
    with Publisher(settings, name, compress=True) as publisher:
        earlier = read_submissions(settings, fresh.topic_id)
        progress = _starting_point(fresh, earlier.get(fresh.digest), choices)
        unsent = _less_the_first(progress.position, jobs)
        if progress.only_new and not progress.finished:
            # The topic itself says where to go on.
            unsent = jobs & ~_on_the_topic(scratch, settings)
            progress.position = fresh.total - int(unsent.sum())
        elif not choices.again and (doubt := _doubt(progress, earlier)):
            known = unsent & _on_the_topic(scratch, settings)
            if known.any():
                raise ConfigError(
                    f"{manifest.name} {doubt}, and {known.sum():,} of its {unsent.sum():,} jobs to send are on the "
                    "topic already, so nothing was sent. Give --only-new to send the others, or --again to send all"
                )
        return _publish(publisher, scratch.rows("manifest", unsent, "url", "value"), progress, settings)


def _less_the_first(count: int, jobs: Mask) -> Mask:
    # A running sum would take eight bytes a row.
    end = bisect_left(range(len(jobs)), count, key=lambda row: jobs[:row].sum())
    rest = jobs.copy()
    rest[:end] = False
    return rest


def _starting_point(fresh: Submission, same: Submission | None, choices: Choices) -> Submission:
    if same is None:
        return fresh
    names = [*dict.fromkeys([*same.manifests, *fresh.manifests])][-_MOST_NAMES:]
    if same.finished and choices.again:
        return fresh.model_copy(update={"manifests": names})
    when = f"{same.at:%Y-%m-%d %H:%M} UTC"
    if same.finished:
        warn(f"nothing to send: these very jobs were submitted on {when}. Give --again to have them labelled again")
    else:
        warn(f"resuming the submission of {when}, which stopped after {same.position:,} of {same.total:,} jobs")
    return same.model_copy(update={"only_new": same.only_new or choices.only_new, "manifests": names})


def _doubt(progress: Submission, earlier: dict[str, Submission]) -> str | None:
    """Why some of the jobs that are left may have been sent all the same."""
    if progress.finished:
        return None
    if progress.position:
        return None if [*earlier][-1] == progress.digest else "was interrupted before another submission"
    name = progress.manifests[-1]
    # Standard input has no name to tell one list from the next, so only an interrupted one counts.
    if any(name in other.manifests and not (name == STDIN and other.finished) for other in earlier.values()):
        return "has changed since it was submitted"
    return None


def _on_the_topic(scratch: Scratch, settings: KafkaSettings) -> Mask:
    def ids() -> Iterator[tuple[str]]:
        for record in counted(read_topic(settings, settings.jobs_topic), f"reading {settings.jobs_topic}"):
            with suppress(JobError):
                yield (parse_job(record.value).id,)

    scratch.store("on_topic", ids(), id=str)
    return scratch.mask("manifest", "SELECT manifest.position FROM manifest SEMI JOIN on_topic USING (id)")


def _publish(publisher: Publisher, jobs: Iterator[Any], progress: Submission, settings: KafkaSettings) -> int:
    start = progress.position
    try:
        for batch in job_batches(counted(jobs, "sending", progress.total - start), settings.jobs_topic):
            progress.position += len(batch)
            publish_batch(publisher, batch, progress, settings)
        if progress.position == start:  # The manifest's name is news all the same.
            publish_batch(publisher, [], progress, settings)
    except BrokerError as error:
        cause = "another run of the same jobs has taken over" if isinstance(error, Fenced) else error
        raise BrokerError(f"the submission stopped early: {cause}. The same command resumes it") from error
    return progress.position - start
