"""Find missing topics and denied ACLs in seconds, without joining the group. It creates the `worker_topics`."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import errors
from kafka.admin import MemberToRemove

from clipmill.errors import ClipmillError, ConfigError
from clipmill.kafka.client.connection import BrokerError, admin_client
from clipmill.kafka.client.publisher import Publisher, transactional_id
from clipmill.kafka.client.topics import describe, ensure_topics, worker_topics
from clipmill.settings.kafka import KafkaSettings


def access_problems(settings: KafkaSettings) -> list[str]:
    """All that would stop a worker, each as a sentence that says what to do. Empty if there is nothing."""
    problems, own = [], worker_topics(settings)
    logs = (*settings.job_topics, settings.results_topic, settings.dead_letters_topic)
    try:
        with admin_client(settings, "check the topics and the group") as admin:
            checks: list[Callable[[], object]] = [
                partial(_check_topic, admin, settings.jobs_topic, "Read"),
                partial(_check_topic, admin, settings.results_topic, "Write"),
                partial(_check_topic, admin, settings.dead_letters_topic, "Write"),
                partial(ensure_topics, settings),
                *(partial(_check_topic, admin, name, right) for name, rights in own.items() for right in rights),
                *(partial(_check_not_compacted, admin, name) for name in logs),
                partial(_check_transactions, settings),
                partial(_check_group, admin, settings.group_id),
            ]
            for check in checks:
                try:
                    check()
                except ConfigError as error:
                    problems.append(str(error))
    except ClipmillError as error:
        problems.append(str(error))
    return [*dict.fromkeys(problems)]


def _check_topic(admin: Any, name: str, operation: str) -> None:
    if not describe(admin, name).allows(operation):
        raise ConfigError(f"an ACL denies {operation} on the topic {name}; grant it")


def _check_not_compacted(admin: Any, name: str) -> None:
    if describe(admin, name).is_compacted:
        raise ConfigError(f"the topic {name} is compacted, which loses records; set cleanup.policy=delete")


def _check_group(admin: Any, group_id: str) -> None:
    # Describing a group that does not exist yet lists no operations. Removing a member that never was needs Read.
    try:
        admin.remove_group_members(group_id, [MemberToRemove(member_id=f"clipmill-check-{uuid.uuid4()}")])
    except errors.GroupAuthorizationFailedError:
        raise ConfigError(f"an ACL denies Read on the group {group_id}; grant it") from None
    except (errors.UnknownMemberIdError, errors.GroupIdNotFoundError, errors.RetriableError):
        pass  # The last: a new cluster makes its offsets topic on first use.


def _check_transactions(settings: KafkaSettings) -> None:
    name = transactional_id(settings, f"check-{uuid.uuid4().hex}")
    if name is None:
        return
    try:
        Publisher(settings, name).close()
    except ConfigError:
        prefix = transactional_id(settings, "")
        raise ConfigError(f"an ACL denies Write on the transactional ids that start with {prefix}; grant it") from None
    except BrokerError as error:
        raise ConfigError(
            f"{error}. A single broker needs transaction.state.log.replication.factor=1 and .min.isr=1; "
            "for a broker without transactions, set kafka.delivery=at-least-once"
        ) from None
