"""All that touches Kafka. Every call blocks, takes the `kafka` settings, and raises only ClipmillErrors."""

from clipmill.kafka.access import access_problems
from clipmill.kafka.clients import BrokerError
from clipmill.kafka.dead_letters import DeadLetter, read_dead_letters
from clipmill.kafka.group import GroupMember, group_ledgers, group_members
from clipmill.kafka.ledger import Ledger
from clipmill.kafka.publisher import Fenced, Publisher, TooLarge, transactional_id
from clipmill.kafka.reader import read_topic
from clipmill.kafka.records import Message, Record
from clipmill.kafka.replay import read_replayed
from clipmill.kafka.topics import MissingTopic, Topic, create_topics, describe_topic, topic_offsets

__all__ = [
    "BrokerError",
    "DeadLetter",
    "Fenced",
    "GroupMember",
    "Ledger",
    "Message",
    "MissingTopic",
    "Publisher",
    "Record",
    "TooLarge",
    "Topic",
    "access_problems",
    "create_topics",
    "describe_topic",
    "group_ledgers",
    "group_members",
    "read_dead_letters",
    "read_replayed",
    "read_topic",
    "topic_offsets",
    "transactional_id",
]
