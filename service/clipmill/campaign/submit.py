"""Publish a manifest: check all of it, then send whatever an earlier run has not."""

import hashlib
import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from clipmill.campaign.submit_history import sent_before
from clipmill.errors import ConfigError
from clipmill.kafka import (
    BrokerError,
    Fenced,
    MissingTopic,
    Publisher,
    create_topics,
    describe_topic,
    transactional_id,
)
from clipmill.kafka.client.topics import ensure_topics, splitter_topics
from clipmill.kafka.job_recipes import JobRecipe
from clipmill.kafka.submissions import (
    Submission,
    create_submissions_topic,
    job_batches,
    jobs_topic_id,
    max_job_bytes,
    name_headers,
    publish_batch,
    read_submissions,
)
from clipmill.manifests import Manifest
from clipmill.manifests.manifest import STDIN
from clipmill.manifests.sample import Sample
from clipmill.manifests.validation import ValidatedManifest, validate
from clipmill.progress import counted, warn
from clipmill.redact import redact_url
from clipmill.schema.parse import parse_job
from clipmill.scratch import Mask, Scratch, scratch_space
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
    name: str | None = None
    recipe: JobRecipe | None = None
    urgent: bool = False
    split: bool = False
    sample: Sample | None = None
    partial: bool = False

    def consumers(self, settings: KafkaSettings) -> KafkaSettings:
        """The settings of those who take these jobs."""
        return settings.splitter if self.split else settings

    def topic(self, settings: KafkaSettings) -> str:
        return self.consumers(settings).urgent_topic if self.urgent else self.consumers(settings).jobs_topic


@dataclass(frozen=True)
class SubmitResult:
    intake: ValidatedManifest
    sent: int


def submit(manifest: Manifest, settings: KafkaSettings, choices: Choices) -> SubmitResult:
    """A dry run needs no broker."""
    name_headers(choices.name)  # Fails now, and not after a long read.
    max_bytes = _USUAL_MAX_BYTES if choices.dry_run else _prepare_topics(settings, choices)
    with scratch_space() as scratch:
        intake = validate(
            manifest,
            scratch,
            prepare=choices.recipe.apply if choices.recipe else None,
            sample=choices.sample,
            max_bytes=max_bytes,
            warn_all=choices.dry_run or choices.skip_invalid,
        )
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
        if choices.recipe:
            choices.recipe.publish(settings)
        return SubmitResult(intake, _send(manifest, scratch, intake.jobs, settings, choices))


def _prepare_topics(settings: KafkaSettings, choices: Choices) -> int:
    """Returns the size of the largest job that the topic takes."""
    partitions = choices.partitions
    for name in create_topics(settings, partitions) if partitions else []:
        warn(f"created the topic {name}")
    try:
        topic = describe_topic(settings, settings.jobs_topic)
    except MissingTopic:
        raise ConfigError(
            f"the topic {settings.jobs_topic} does not exist; correct its name, run `clipmill topics create`, or give "
            "--partitions N to create clipmill's topics (N is the most workers that can share the jobs)"
        ) from None
    if partitions and topic.partitions != partitions:
        warn(f"{topic.name} exists already, and keeps its {topic.partitions} partitions")
    needed = [*splitter_topics(settings)] if choices.split else []
    needed += [settings.urgent_topic] if choices.urgent else []
    for name in ensure_topics(settings, *needed) if needed else []:
        warn(f"created the topic {name}")
    create_submissions_topic(choices.consumers(settings))
    return max_job_bytes(settings, choices.topic(settings))


def _send(manifest: Manifest, scratch: Scratch, jobs: Mask, settings: KafkaSettings, choices: Choices) -> int:
    topic, settings = choices.topic(settings), choices.consumers(settings)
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
        name=choices.name or _made_up_name(manifest, digest.hexdigest()),
        recipe=choices.recipe.reference if choices.recipe else None,
    )
    name = transactional_id(settings, f"submit-{settings.jobs_topic}-{fresh.digest[:16]}")
    # The publisher comes first: it fences an earlier run of these jobs, whose progress is then final.
    with Publisher(settings, name, compress=True) as publisher:
        earlier = read_submissions(settings, fresh.topic_id)
        progress = _starting_point(fresh, earlier.get(fresh.digest), choices)
        unsent = _less_the_first(progress.position, jobs)
        history = partial(
            sent_before, scratch, settings, earlier.values(), split=choices.split, partial=choices.partial
        )
        if choices.only_new or (progress.only_new and not progress.finished):
            # The topics themselves say where to go on.
            unsent = jobs & ~history()
            progress.position = fresh.total - int(unsent.sum())
        elif not choices.again and (doubt := _doubt(progress, earlier)):
            known = unsent & history()
            if known.any():
                raise ConfigError(
                    f"{manifest.name} {doubt}, and {known.sum():,} of its {unsent.sum():,} jobs to send are on the "
                    "topic already or have an outcome, so nothing was sent. Give --only-new to send the others, or "
                    "--again to send all"
                )
        return _publish(publisher, scratch.rows("manifest", unsent, "url", "value"), progress, topic, settings)


def _made_up_name(manifest: Manifest, digest: str) -> str:
    """Such as `clips-0314-092653-5f3a`."""
    stem = "stdin" if manifest.identity == STDIN else re.sub(r"\W+", "-", Path(manifest.identity).stem)[:24].strip("-")
    return f"{stem or 'jobs'}-{datetime.now(UTC):%m%d-%H%M%S}-{digest[:4]}"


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
    when = f"{same.at:%Y-%m-%d %H:%M} UTC" + (f" ({same.name})" if same.name else "")
    if same.finished and not choices.only_new:
        warn(f"nothing to send: these very jobs were submitted on {when}. Give --again to have them labelled again")
    elif not same.finished:
        warn(f"resuming the submission of {when}, which stopped after {same.position:,} of {same.total:,} jobs")
    name = same.name if same.finished else choices.name or same.name or fresh.name
    return same.model_copy(update={"only_new": same.only_new or choices.only_new, "manifests": names, "name": name})


def _doubt(progress: Submission, earlier: dict[str, Submission]) -> str | None:
    """Why some of the jobs that are left may have been sent all the same."""
    if progress.finished:
        return None
    if progress.position:
        return None if [*earlier][-1] == progress.digest else "was interrupted before another submission"
    name = progress.manifests[-1]
    # Standard input has no name to tell one list from the next, so only an interrupted one counts.
    alike = (other for other in earlier.values() if name in other.manifests and other.recipe == progress.recipe)
    if any(not (name == STDIN and other.finished) for other in alike):
        return "has changed since it was submitted"
    return None


def _publish(
    publisher: Publisher, jobs: Iterator[Any], progress: Submission, topic: str, settings: KafkaSettings
) -> int:
    start, headers = progress.position, name_headers(progress.name)
    if not progress.finished:
        warn(f"the submission is named {progress.name}")
    try:
        for batch in job_batches(counted(jobs, "sending", progress.total - start), topic, headers):
            progress.position += len(batch)
            publish_batch(publisher, batch, progress, settings)
        if progress.position == start:  # The manifest's name is news all the same.
            publish_batch(publisher, [], progress, settings)
    except BrokerError as error:
        cause = "another run of the same jobs has taken over" if isinstance(error, Fenced) else error
        raise BrokerError(f"the submission stopped early: {cause}. The same command resumes it") from error
    return progress.position - start
