"""The options that select dead letters."""

import json

from tests.kafka.test_replay import letter, post
from tests.support.campaigns import clipmill


def test_letters_are_named_by_argument_or_option_and_dismissed_only_with_a_filter(topics):
    post(topics, [letter(topics, number) for number in range(3)])
    assert clipmill(topics, "dlq", "dismiss").exit_code == 2
    assert clipmill(topics, "dlq", "dismiss", "--job-id", "job-1").stdout == "Dismissed 1.\n"
    shown = clipmill(topics, "dlq", "show", "job-0", "--job-id", "job-1").stdout
    assert [json.loads(line)["state"] for line in shown.splitlines()] == ["open", "dismissed"]
    assert clipmill(topics, "dlq", "show", "job-9").exit_code == 1
