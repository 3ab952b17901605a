import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from clipmill.errors import ConfigError
from clipmill.kafka.client.records import Record
from clipmill.kafka.consumer.ledger import METADATA_LIMIT, Commit, Ledger, disowns
from clipmill.kafka.consumer.partition import PartitionState
from clipmill.kafka.consumer.scheduler import Scheduler
from devtools.places import ROOT


def record(offset):
    return Record("jobs", 0, offset, 0, None, b"{}", [])


class Partition(RuleBasedStateMachine):
    """A log with gaps and compaction, a broker that commits atomically, and owners that come and go."""

    def __init__(self):
        super().__init__()
        self.log, self.log_end, self.compacted = [], 0, set()
        self.commit, self.published = None, []
        self.deaths = {}  # How often each offset was running, by the last commit, when its owner died.
        self.running_by_commit = set()
        self.lapsed = []
        self.state = PartitionState(0, None)

    @rule(gaps=st.lists(st.sampled_from([0, 0, 0, 1, 7, 10**12]), min_size=1, max_size=20), marker=st.booleans())
    def produce(self, gaps, marker):
        for gap in gaps:
            self.log.append(self.log_end + gap)
            self.log_end += gap + 1
        self.log_end += marker

    @precondition(lambda self: self.log)
    @rule(data=st.data())
    def compact(self, data):
        offset = data.draw(st.sampled_from(self.log))
        self.log.remove(offset)
        self.compacted.add(offset)

    @rule(count=st.integers(1, 30))
    def fetch(self, count):
        ahead = [offset for offset in self.log if offset >= self.state.position]
        self.state.receive(map(record, ahead[:count]), ahead[count] if len(ahead) > count else self.log_end)

    @rule(room=st.integers(0, 20))
    def admit(self, room):
        Scheduler(len(self.state.leases) + room).schedule([self.state], now=0)

    def recorded(self):
        return [lease for lease in self.state.leases.values() if lease.recorded]

    @precondition(lambda self: self.recorded())
    @rule(data=st.data())
    def finish(self, data):
        for lease in data.draw(st.lists(st.sampled_from(self.recorded()), min_size=1, unique=True)):
            assert lease.record.offset not in self.published, "a finished job ran again"
            self.state.finish(lease, "outcome")

    @precondition(lambda self: self.lapsed)
    @rule()
    def finish_too_late(self):
        self.state.finish(self.lapsed.pop(), "stale outcome")

    @rule()
    def transact(self):
        self.commit = self.state.ledger.commit()
        self.published += [record.offset for record, outcome in self.state.unsent]
        self.running_by_commit = set(self.state.leases)
        assert all(outcome == "outcome" for _, outcome in self.state.unsent)
        self.state.confirm()

    @rule(count=st.integers(1, 30))
    def turn(self, count):
        self.fetch(count)
        self.admit(count)
        self.transact()

    @rule()
    def die(self):
        self.lapsed += self.recorded()
        self.state = PartitionState(0, self.commit)
        self.deaths = self.deaths if self.commit is None else self.strikes_owed()
        assert self.state.ledger.pending == {o: self.deaths.get(o, 0) for o in self.state.ledger.pending}

    def strikes_owed(self):
        # An owner that never commits leaves the same ledger to the next, which must not count it twice.
        running, self.running_by_commit = self.running_by_commit, set()
        return {**self.deaths, **{offset: min(self.deaths.get(offset, 0) + 1, 25) for offset in running}}

    @rule()
    def hand_over(self):
        self.lapsed += self.recorded()
        for lease in [*self.state.leases.values()]:
            self.state.put_back(lease)
        self.transact()
        self.die()

    @invariant()
    def the_commit_says_exactly_what_was_published(self):
        assert len(self.published) == len(set(self.published))
        if self.commit is not None:
            ledger = Ledger.inherit(self.commit)
            assert {o for o in self.log if ledger.is_finished(o)} == set(self.published) - self.compacted
            assert all(ledger.is_finished(offset) for offset in self.published)

    def teardown(self):
        while self.commit is None or self.commit.offset < self.log_end:
            before = self.commit
            self.turn(30)
            for lease in self.recorded():
                self.state.finish(lease, "outcome")
            assert self.commit != before or self.state.unsent or self.state.position < self.log_end, "stuck"
        assert set(self.log) <= set(self.published)
        self.the_commit_says_exactly_what_was_published()


TestEveryRecordIsPublishedOnce = Partition.TestCase
TestEveryRecordIsPublishedOnce.settings = settings(
    derandomize=True, database=None, max_examples=120, stateful_step_count=40, deadline=None
)


@pytest.mark.parametrize("gap", [1, 1000, 10**15])
@pytest.mark.parametrize("limit", [METADATA_LIMIT, 1024])
def test_the_metadata_stays_within_the_brokers_limit(gap, limit):
    ledger = Ledger(10**18)
    while room := ledger.room(limit):
        for _ in range(room):
            ledger.start(ledger.end + gap - 1)
    ledger.pass_over(2**63 - 1, ledger.pending)

    assert len(ledger.pending) > limit / 20
    assert len(ledger.commit().metadata) <= limit


def test_its_size_follows_the_jobs_in_flight_and_not_those_finished_behind_them():
    ledger = Ledger(0)
    for offset in range(10_000):
        ledger.start(offset)
        if offset:
            ledger.finish(offset)
    assert ledger.commit() == (0, "clipmill/1 0 10000 0A")


def test_the_stored_sample_is_read_and_written():
    metadata = (ROOT / "tests/samples/ledger-v1.txt").read_text().strip()
    assert Ledger.inherit(Commit(41, metadata)) == Ledger(97, {41: 1, 44: 1, 56: 1})
    assert Ledger(97, {41: 0, 44: 0, 56: 1}, running={41, 44}).commit() == (41, metadata)


@pytest.mark.parametrize(
    "metadata", ["clipmill/1 41 97 0A3A", "clipmill/1 7 3", "clipmill/1 7 9 A", "{}", "clipmill/2 8"]
)
def test_metadata_that_a_reset_or_another_program_left_counts_for_nothing(metadata):
    assert disowns(Commit(7, metadata))
    assert Ledger.inherit(Commit(7, metadata)) == Ledger(7)


def test_a_later_releases_ledger_is_not_mistaken_for_none():
    with pytest.raises(ConfigError, match="version 2 ledger; upgrade"):
        Ledger.inherit(Commit(7, "clipmill/2 7 anything"))
