"""`status` counts jobs, not offsets."""

import json

from clipmill.cli import status
from tests.support.campaigns import clipmill, numbered_jobs


def test_markers_and_aborted_or_open_transactions_are_no_jobs_and_a_watch_sees_new_ones(topics, monkeypatch):
    producer = topics.producer(**{"transactional.id": topics.settings.group_id})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction, None):
        topics.submit(*numbered_jobs(1))
        producer.begin_transaction()
        topics.submit(*numbered_jobs(10), producer=producer)
        end and end(60)
    seen = []

    def pause(_seconds):
        seen.append(1)
        if len(seen) > 1:
            raise KeyboardInterrupt
        producer.commit_transaction(60)
        assert len(topics.read_all(topics.settings.jobs_topic)) == 34

    monkeypatch.setattr(status, "sleep", pause)
    run = clipmill(topics, "status", "--watch", "--json")
    assert [json.loads(line)["pending"] for line in run.stdout.splitlines()] == [24, 34]
    assert run.exit_code == 0
