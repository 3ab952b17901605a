"""What kafka-python 3.0.12 gets wrong about groups and transactions, and the adapter mends."""

import threading
import time

import pytest
from kafka.admin import MemberToRemove

from clipmill.kafka import BrokerError, Message, Publisher
from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.member import Member
from clipmill.kafka.client.records import Commit
from tests.support.topics import wait_for


class Watched(Member):
    def __init__(self, topics, **settings):
        self.lost, self.revoked = [], []
        super().__init__(topics.settings.model_copy(update=settings), self.lost.append, self.revoked.append)

    def poll_until(self, condition):
        deadline = time.monotonic() + 120
        while not (self.membership() and condition()):
            assert time.monotonic() < deadline
            self.poll()


@pytest.fixture
def join(topics):
    members = []

    def join(**settings):
        members.append(Watched(topics, **settings))
        return members[-1]

    yield join
    for member in members:
        member.leave()


def poll_together(members, condition):
    settled = lambda: all(member.membership() for member in members) and condition()  # noqa: E731
    threads = [threading.Thread(target=member.poll_until, args=(settled,)) for member in members]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert condition()


def test_a_member_that_polled_too_late_has_no_membership_to_commit_by(join):
    member = join(max_poll_interval_ms=3000, session_timeout_ms=3000)
    member.poll_until(lambda: member.partitions)

    wait_for(lambda: member.membership() is None)
    member.poll_until(lambda: member.lost)
    assert member.lost[0] == {0, 1, 2}


def test_an_eviction_that_shows_only_at_the_next_join_loses_every_partition(topics, join):
    member = join()
    member.poll_until(lambda: member.partitions)
    evicted = member.membership().member_id
    with admin_client(topics.settings, "evict") as admin:
        admin.remove_group_members(topics.settings.group_id, [MemberToRemove(evicted)])
    member._consumer._coordinator.request_rejoin()

    member.poll_until(lambda: member.membership().member_id != evicted)
    assert (member.lost, member.revoked, member.partitions) == ([{0, 1, 2}], [], {0, 1, 2})


def test_a_join_for_added_partitions_ends_even_if_it_outlasts_a_poll(topics, join):
    leader = join(session_timeout_ms=4000)
    leader.poll_until(lambda: leader.partitions)
    other = join(session_timeout_ms=4000)
    poll_together([leader, other], lambda: leader.partitions and other.partitions)

    topics.add_partitions(6)
    wait_for(lambda: not leader.poll() and leader.membership() is None)
    other.poll()

    poll_together([leader, other], lambda: len(leader.partitions) == len(other.partitions) == 3)
    assert leader.partitions | other.partitions == set(range(6))


def test_the_offsets_of_a_failed_transaction_never_reach_a_later_one(topics, join):
    member, name = join(), topics.settings.group_id
    member.poll_until(lambda: member.partitions)
    stale = member.membership()._replace(generation_id=99)
    message = Message(topics.settings.dead_letters_topic, None, b"outcome")

    with Publisher(topics.settings, name) as failed:
        with pytest.raises(BrokerError):
            failed.publish([message], member.offsets({0: Commit(5, "")}), stale)
        with pytest.raises(BrokerError, match="closed"):
            failed.publish([], member.offsets({1: Commit(7, "")}), member.membership())
    with Publisher(topics.settings, name) as fresh:
        fresh.publish([], member.offsets({1: Commit(7, "")}), member.membership())

    assert (member.committed(0), member.committed(1)) == (None, (7, ""))
    assert not topics.read_all(message.topic)
