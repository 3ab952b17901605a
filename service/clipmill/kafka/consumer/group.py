"""Look at the workers' group from outside."""

from dataclasses import dataclass

from kafka import errors

from clipmill.kafka.client.connection import admin_client
from clipmill.kafka.client.records import Commit
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class GroupMember:
    member_id: str
    host: str
    partitions: tuple[int, ...]


def group_ledgers(settings: KafkaSettings, topic: str | None = None) -> dict[int, Ledger]:
    """The ledger of each partition that has a commit, by default of the jobs topic."""
    return {number: Ledger.inherit(commit) for number, commit in group_commits(settings, topic).items()}


def group_commits(settings: KafkaSettings, topic: str | None = None) -> dict[int, Commit]:
    with admin_client(settings, f"read the commits of the group {settings.group_id}") as admin:
        try:
            commits = admin.list_group_offsets(settings.group_id)[settings.group_id]
        except errors.CoordinatorNotAvailableError:
            if admin.list_groups():
                raise
            return {}  # No group has used this cluster yet.
    return {
        place.partition: Commit(commit.offset, commit.metadata or "")
        for place, commit in sorted(commits.items())
        if place.topic == (topic or settings.jobs_topic) and commit.offset >= 0
    }


def group_members(settings: KafkaSettings) -> list[GroupMember]:
    """The workers that are in the group now. Their partitions are empty during a rebalance."""
    with admin_client(settings, f"describe the group {settings.group_id}") as admin:
        try:
            group = admin.describe_groups([settings.group_id])[settings.group_id]
        except errors.CoordinatorNotAvailableError:
            return []
    members = []
    for member in group["members"]:
        assigned = (member["member_assignment"] or {}).get("assigned_partitions", [])
        partitions = sorted(number for topic in assigned for number in topic["partitions"])
        members.append(GroupMember(member["member_id"], member["client_host"].lstrip("/"), tuple(partitions)))
    return members
