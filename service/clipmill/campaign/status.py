"""How far the workers and the splitters have got, in all and with each submission."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from clipmill.campaign.status_jobs import JobCounter, JobProgress, JobTopics
from clipmill.campaign.status_letters import Letters, Place, read_letters
from clipmill.campaign.status_results import survey_results
from clipmill.errors import Code, ConfigError
from clipmill.kafka import GroupMember, group_members, topic_offsets
from clipmill.kafka.cancellations import Cancellation, read_cancellations
from clipmill.kafka.counts import Origin, count_since
from clipmill.kafka.outages import read_gaps, read_outages
from clipmill.kafka.submissions import jobs_topic_id, read_submissions, readable
from clipmill.nearest import unknown
from clipmill.settings.kafka import KafkaSettings

RATE_SECONDS = 300
# A producer's clock may run ahead of a worker's.
_CLOCK_SKEW_MS = 600_000


@dataclass(frozen=True)
class SubmissionStatus(JobProgress):
    name: str
    began_ms: int
    """Since 1970."""
    seconds_left: float | None
    unsent: int
    """What a `submit` that is running, or was interrupted, has still to send."""
    videos: JobProgress | None


@dataclass(frozen=True)
class RecipeCount:
    name: str
    hash: str
    results: int
    tasks: list[str]
    """Those that its results answer."""


@dataclass(frozen=True)
class CampaignStatus(JobProgress):
    """Counts records. Only `reconcile` knows that a job was submitted twice."""

    lost: int
    """At most this many jobs or videos were deleted before they were done. The total of a campaign includes them."""
    lost_letters: int
    """At most this many dead letters were deleted. Their jobs look done, so `done` is then an upper bound."""
    jobs_per_second: float
    seconds_left: float | None
    workers: list[GroupMember]
    waiting_for: dict[str, str]
    skipped_by_rule: dict[str, int]
    recipes: list[RecipeCount]
    sampled: bool
    """Whether the two above are scaled up from a sample of the results."""
    videos: JobProgress | None
    shots: JobProgress | None
    """The jobs that came from those videos."""
    splitters: list[GroupMember]
    submissions: list[SubmissionStatus]


@dataclass(frozen=True)
class _Group:
    """The workers or the splitters, at one look."""

    tally: JobCounter
    members: list[GroupMember]
    rate: Callable[[], float]
    """It reads the latest results, so it is found only when asked for."""
    lost: int
    outages: dict[str, str]
    unsent: Counter[str | None]

    def seconds_for(self, jobs: float) -> float | None:
        return 0 if not jobs else round(jobs / self.rate()) if self.rate() and self.members else None


class Observer:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._jobs, self._videos = JobTopics(settings), JobTopics(settings.splitter)

    def look(self, submission: str | None = None) -> CampaignStatus:
        """With a name, at that submission alone. The rate and the workers are the campaign's all the same."""
        workers, splitters = self._groups()
        groups = [workers, splitters] if splitters else [workers]
        listed, chosen = _submissions(submission, workers, splitters), _of(submission)
        since_ms = listed[0].began_ms - _CLOCK_SKEW_MS if submission else None
        survey = survey_results(self._settings, since_ms, submission)
        progress, videos = workers.tally.progress(chosen), _videos(splitters, chosen)
        lost = sum(group.lost for group in groups)
        letters = topic_offsets(self._settings, self._settings.dead_letters_topic)
        return CampaignStatus(
            **vars(progress if submission else replace(progress, total=progress.total + workers.lost)),
            lost=lost,
            lost_letters=sum(held.start for held in letters.values()),
            jobs_per_second=round(workers.rate(), 3),
            seconds_left=_seconds_left(submission, workers, splitters),
            workers=workers.members,
            waiting_for={name: reason for group in groups for name, reason in group.outages.items()},
            skipped_by_rule=survey.skipped,
            recipes=[RecipeCount(*counted) for counted in survey.recipes],
            sampled=survey.sampled,
            videos=videos,
            shots=videos and workers.tally.progress(lambda origin: chosen(origin) and origin.is_shot),
            splitters=splitters.members if splitters else [],
            submissions=listed,
        )

    def backlog(self) -> tuple[int, list[str]]:
        """The number of pending jobs and videos, and what they wait for. Unlike `look`, it samples no results."""
        groups = [*filter(None, self._groups())]
        pending = sum(group.tally.progress(_of(None)).pending for group in groups)
        return pending, [*dict.fromkeys(name for group in groups for name in group.outages)]

    def submissions(self, name: str | None = None) -> list[SubmissionStatus]:
        """Raises ConfigError for a name that no job has."""
        return _submissions(name, *self._groups())

    def _groups(self) -> tuple[_Group, _Group | None]:
        # In this order, whatever is finished has its letter or its shots, and whatever is replayed has its new job.
        self._jobs.read_commits()
        if any_split := any(readable(self._settings, self._videos.settings.jobs_topic)):
            self._videos.read_commits()
        letters, cancellations = read_letters(self._settings), read_cancellations(self._settings)
        workers = _group(self._jobs, letters, cancellations)
        return workers, _group(self._videos, letters, cancellations) if any_split else None


def _group(topics: JobTopics, letters: Mapping[Place, Letters], cancellations: Mapping[str, Cancellation]) -> _Group:
    settings, unsent = topics.settings, Counter[str | None]()
    topics.read_jobs()
    for record in read_submissions(settings, jobs_topic_id(settings)).values():
        unsent[record.name] += record.total - record.position
    own_letters = (letter for (topic, _, _), letter in letters.items() if topic in settings.job_topics)
    return _Group(
        tally=topics.tally(letters, cancellations),
        members=group_members(settings),
        rate=cache(partial(_rate, settings, own_letters)),
        lost=topics.lost(read_gaps(settings)),
        outages=read_outages(settings),
        unsent=unsent,
    )


def _rate(settings: KafkaSettings, letters: Iterable[Letters]) -> float:
    """Over the last few minutes, or since the first outcome in them. Cancelling is no labelling."""
    since_ms = int((time.time() - RATE_SECONDS) * 1000)
    results, first_ms = count_since(settings, settings.results_topic, since_ms)
    failed = [each.timestamp_ms for each in letters if each.timestamp_ms >= since_ms and each.code != Code.CANCELLED]
    began_ms = min([*failed, first_ms or time.time() * 1000])
    return (results + len(failed)) / max(time.time() - began_ms / 1000, 1)


def _of(submission: str | None) -> Callable[[Origin], bool]:
    return lambda origin: submission in (None, origin.submission)


def _videos(splitters: _Group | None, chosen: Callable[[Origin], bool]) -> JobProgress | None:
    return videos if splitters and (videos := splitters.tally.progress(chosen)).total else None


def _submissions(only: str | None, workers: _Group, splitters: _Group | None) -> list[SubmissionStatus]:
    """The oldest first."""
    began_ms = workers.tally.began_ms | (splitters.tally.began_ms if splitters else {})
    names = sorted(filter(None, began_ms), key=began_ms.__getitem__)
    if only is not None and only not in names:
        raise ConfigError(f"{unknown('submission', only, names)}. `clipmill status` lists them")
    unsent = workers.unsent + (splitters.unsent if splitters else Counter())
    return [
        SubmissionStatus(
            **vars(workers.tally.progress(_of(name))),
            name=name,
            began_ms=began_ms[name],
            seconds_left=_seconds_left(name, workers, splitters),
            unsent=unsent[name],
            videos=_videos(splitters, _of(name)),
        )
        for name in ([only] if only else names)
    ]


def _seconds_left(submission: str | None, workers: _Group, splitters: _Group | None) -> float | None:
    """A video that is still to be split is taken to have as many shots as those before it."""

    def to_run(group: _Group, name: str | None) -> int:
        progress = group.tally.progress(_of(name))
        own = progress.pending - progress.cancelling
        return max(own, group.tally.ahead[name]) if name else own

    chosen = _of(submission)
    videos = _videos(splitters, chosen)
    if not (splitters and videos and (uncut := videos.pending - videos.cancelling)):
        return workers.seconds_for(to_run(workers, submission))
    if not videos.done:
        return None
    to_come = uncut * workers.tally.progress(lambda origin: chosen(origin) and origin.is_shot).total / videos.done
    labelling = workers.seconds_for(to_run(workers, submission if videos.urgent else None) + to_come)
    splitting = splitters.seconds_for(to_run(splitters, submission))
    return None if labelling is None or splitting is None else max(labelling, splitting)
