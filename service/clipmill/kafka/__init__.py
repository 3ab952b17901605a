"""All that touches Kafka. Every call blocks, takes the `kafka` settings, and raises only ClipmillErrors."""

from clipmill.kafka.client.access import access_problems
from clipmill.kafka.client.connection import BrokerError
from clipmill.kafka.client.publisher import Fenced, Publisher, TooLarge, transactional_id
from clipmill.kafka.client.reader import read_topic
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.client.topics import MissingTopic, Topic, create_topics, describe_topic, topic_offsets
from clipmill.kafka.consumer.group import GroupMember, group_ledgers, group_members
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.kafka.dlq.letters import DeadLetter, read_dead_letters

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
    "read_topic",
    "topic_offsets",
    "transactional_id",
]
