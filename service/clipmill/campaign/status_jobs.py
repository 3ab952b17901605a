"""Count one group's jobs by their origin, from its topics, its commits and the dead letters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from clipmill.campaign.status_letters import Letters, Place
from clipmill.errors import Code
from clipmill.kafka import Ledger, group_ledgers
from clipmill.kafka.cancellations import Cancellation
from clipmill.kafka.counts import JobCounts, Origin, update_counts
from clipmill.kafka.dlq.states import LetterState
from clipmill.kafka.outages import Gap
from clipmill.kafka.submissions import readable
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class JobProgress:
    """total = done + dead + dismissed + pending. A job counts once, however often it was replayed or deferred."""

    total: int
    done: int
    dead: int
    pending: int
    dead_by_code: dict[str, int]
    dismissed: int
    urgent: int
    """Of the pending jobs, like the next two."""
    deferred: int
    cancelling: int

    @property
    def cancelled(self) -> int:
        return self.cancelling + self.dead_by_code.get(Code.CANCELLED, 0)


@dataclass
class JobCounter:
    """The results topic is too large to count, so a job is done if it is finished, not deferred, and has no letter."""

    counts: defaultdict[Origin, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    codes: defaultdict[Origin, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    ahead: Counter[str | None] = field(default_factory=Counter)
    """By submission: how many jobs must run before it is finished, its own included."""
    began_ms: dict[str | None, int] = field(default_factory=dict)

    def progress(self, chosen: Callable[[Origin], bool]) -> JobProgress:
        counts, codes = Counter[str](), Counter[str]()
        for origin in filter(chosen, self.counts):
            counts.update(self.counts[origin])
            codes.update(self.codes[origin])
        # Jobs that are deferred between two reads of a look are missing from the finished ones.
        done = max(0, counts["done"])
        return JobProgress(
            total=done + codes.total() + counts["dismissed"] + counts["pending"],
            done=done,
            dead=codes.total(),
            dead_by_code=dict(codes.most_common()),
            **{name: counts[name] for name in ("pending", "dismissed", "urgent", "deferred", "cancelling")},
        )


class JobTopics:
    """The workers' or the splitters'. It remembers what it has counted, so that a later look reads only what is new."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._counts = defaultdict[str, dict[int, JobCounts]](dict)
        self._ledgers: dict[str, dict[int, Ledger]] = {}

    def read_commits(self) -> None:
        topics = [self.settings.jobs_topic, *readable(self.settings, *self.settings.job_topics[1:])]
        self._ledgers = {topic: group_ledgers(self.settings, topic) for topic in topics}

    def read_jobs(self) -> None:
        """The deferred topic comes first, to be as close in time to the commits as it can."""
        for topic in reversed(self._ledgers):
            update_counts(self.settings, topic, self._counts[topic])

    def tally(self, letters: Mapping[Place, Letters], cancellations: Mapping[str, Cancellation]) -> JobCounter:
        tally = JobCounter()
        urgent = self._add_topic(tally, self.settings.urgent_topic, cancellations, 0)
        self._add_topic(tally, self.settings.jobs_topic, cancellations, urgent)
        self._add_topic(tally, self.settings.deferred_topic, cancellations, urgent)
        for (topic, number, offset), letter in letters.items():
            partition = self._counts.get(topic, {}).get(number)
            # After a rewind, a record that has a letter is pending again.
            if (
                partition
                and self._ledger(topic, number).is_finished(offset)
                and (origin := partition.origin_at(offset))
            ):
                tally.counts[origin]["done"] -= letter.jobs
                if letter.state is LetterState.OPEN:
                    tally.codes[origin][letter.code] += letter.jobs
                elif letter.state is LetterState.DISMISSED:
                    tally.counts[origin]["dismissed"] += letter.jobs
        return tally

    def _add_topic(self, tally: JobCounter, topic: str, cancellations: Mapping[str, Cancellation], before: int) -> int:
        """Returns how many of its jobs are still to run. `before` is how many run before them."""
        backlogs, depths = [], Counter[str | None]()
        for number, partition in self._counts[topic].items():
            backlog = 0
            for name, began_ms in partition.began_ms.items():
                tally.began_ms[name] = min(began_ms, tally.began_ms.get(name, began_ms))
            ends: dict[str | None, int] = {
                name: each.ends.get(topic, {}).get(number, 0) for name, each in cancellations.items()
            }
            for (offsets, origin), pending in partition.pending(self._ledger(topic, number)):
                counts = tally.counts[origin]
                counts["pending"] += pending
                counts["done"] += len(offsets) - pending
                if topic == self.settings.deferred_topic:
                    # Each of its records stands for one finish that was no outcome.
                    counts.update(done=-len(offsets), deferred=pending)
                elif topic == self.settings.urgent_topic:
                    counts["urgent"] += pending
                spared = range(max(offsets.start, ends.get(origin.submission, 0)), offsets.stop)
                cancelling = max(0, pending - len(spared))
                counts["cancelling"] += cancelling
                if pending > cancelling:
                    backlog += pending - cancelling
                    depths[origin.submission] = max(depths[origin.submission], backlog)
            backlogs.append(backlog)
        # Partitions move side by side, so each gets as far as the one that the submission ends deepest in.
        for name, depth in depths.items():
            tally.ahead[name] = max(tally.ahead[name], before + sum(min(depth, backlog) for backlog in backlogs))
        return sum(backlogs)

    def lost(self, noted: Iterable[Gap]) -> int:
        """At most this many jobs were deleted before they were done. A worker notes a gap before it commits past it."""
        gaps = defaultdict[tuple[str, int], list[range]](list)
        for gap in noted:
            gaps[gap.topic, gap.partition].append(range(gap.start, gap.stop))
        count = 0
        for topic, partitions in self._counts.items():
            for number, partition in partitions.items():
                ledger, reached = self._ledger(topic, number), 0
                ranges = [range(offset, offset + 1) for offset in ledger.pending if offset < partition.start]
                ranges += [range(ledger.end, partition.start), *gaps[topic, number]]
                for lost in sorted(filter(None, ranges), key=lambda lost: lost.start):
                    count += len(range(max(lost.start, reached), lost.stop))
                    reached = max(reached, lost.stop)
        return count

    def _ledger(self, topic: str, partition: int) -> Ledger:
        return self._ledgers.get(topic, {}).get(partition) or Ledger(0)
