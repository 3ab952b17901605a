"""What operators and retention do to a group's offsets."""

from collections import Counter

import pytest
from confluent_kafka import TopicPartition

from clipmill.errors import ConfigError
from clipmill.kafka import describe_topic
from clipmill.kafka.consumer.expiry import ExpiredCommits
from tests.support.topics import wait_for


def reset(topics, offset, metadata):
    consumer = topics.consumer(**{"group.id": topics.settings.group_id})
    consumer.commit(offsets=[TopicPartition(topics.settings.jobs_topic, 0, offset, metadata)], asynchronous=False)
    consumer.close()


def test_a_rewind_reruns_records_once_and_a_forward_reset_skips_them_whatever_ledger_is_left(topics, workers):
    sent = topics.submit(*workers.jobs(10), partition=0)
    worker = workers.start()
    assert topics.settle() == Counter(sent)
    worker.stop()

    reset(topics, 4, topics.commits()[0].metadata)
    worker = workers.start()
    assert topics.settle() == Counter(sent + sent[4:])
    assert worker.events("ignoring metadata")
    worker.stop()

    later = topics.submit(*workers.jobs(10, "later"), partition=0)
    reset(topics, 17, "clipmill/1 10 19 0A7A")
    workers.start()
    assert topics.settle() == Counter(sent + sent[4:] + later[7:])


def test_jobs_deleted_before_they_ran_stop_the_worker_unless_the_loss_is_accepted(topics, workers):
    sent = topics.submit(*workers.jobs(10), partition=0)
    reset(topics, 2, "clipmill/1 2 8 0a5a")
    for deletion in topics.admin.delete_records([TopicPartition(topics.settings.jobs_topic, 0, 6)]).values():
        deletion.result()

    refusing = workers.start()
    assert refusing.exit_status() == 2
    assert f"offsets 2 to 5 of partition 0 of {topics.settings.jobs_topic} were deleted" in refusing.log()

    workers.start(kafka__accept_lost_jobs=True)
    assert topics.settle() == Counter(sent[7:])


def test_aborted_jobs_never_run_and_transaction_markers_leave_no_lag(topics, workers):
    producer = topics.producer(**{"transactional.id": topics.settings.group_id})
    producer.init_transactions()
    producer.begin_transaction()
    sent = topics.submit(*workers.jobs(3), producer=producer)
    producer.commit_transaction()
    producer.begin_transaction()
    topics.submit(*workers.jobs(3, "aborted"), producer=producer)
    producer.abort_transaction()
    workers.start()

    wait_for(lambda: [commit.offset for commit in topics.commits()] == [4, 4, 4])
    assert topics.settle() == Counter(sent)


def expire(topics):
    """Kafka does the same to a group that has been empty for 7 days."""
    group = topics.settings.group_id
    wait_for(lambda: not topics.admin.delete_consumer_groups([group])[group].exception())


def test_a_group_whose_offsets_expired_goes_on_where_it_stopped_and_a_new_group_starts_anew(topics, workers):
    workers.flag("hold")
    sent = topics.submit(workers.job("hold"), *workers.jobs(5), b"broken", partition=0)
    worker = workers.start(worker__drain_seconds=0)
    worker.wait_for_event("partition adopted")
    topics.submit(workers.job("urgent"), topic=topics.settings.urgent_topic, partition=1)
    topics.wait_for_outcomes(7)
    assert worker.stop() == 0
    expire(topics)

    workers.flag("hold", raised=False)
    sent += topics.submit(*workers.jobs(2, "later"), partition=0)
    worker = workers.start()
    assert topics.settle() == Counter([*sent, (1, 0)])
    assert worker.stop() == 0
    assert topics.settle().total() == 10

    workers.start(kafka__group_id=f"{topics.settings.group_id}-again")
    topics.wait_for_outcomes(20)


def test_a_worker_refuses_expired_offsets_that_no_exact_checkpoint_replaces(topics, workers):
    sent, names = topics.submit(*workers.jobs(4), partition=0), topics.settings
    worker = workers.start()
    assert topics.settle() == Counter(sent)
    worker.kill()
    expire(topics)
    refusing = workers.start()
    assert refusing.exit_status() == 2
    assert f"these lines in the file: {names.jobs_topic},0,0" in refusing.log()

    # As an earlier release leaves it.
    topics.admin.delete_topics([notices := f"{names.jobs_topic}.notices"])[notices].result()
    wait_for(lambda: notices not in topics.admin.list_topics(timeout=30).topics)
    with pytest.raises(ConfigError, match="jobs that an earlier release finished"):
        ExpiredCommits(names)
    reset(topics, 4, "")
    assert ExpiredCommits(names).of(describe_topic(names, names.jobs_topic), 1) is None
    assert len(topics.read_all(names.results_topic)) == 4
