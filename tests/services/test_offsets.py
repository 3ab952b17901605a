"""What operators and retention do to a group's offsets."""

from collections import Counter

from confluent_kafka import TopicPartition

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
