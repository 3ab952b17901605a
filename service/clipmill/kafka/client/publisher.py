"""Write messages, in a transaction or plainly, and never wait for ever."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from kafka import errors

from clipmill.kafka.client.connection import BrokerError, broker_errors, connect
from clipmill.kafka.client.internals import Producer
from clipmill.kafka.client.records import Message
from clipmill.settings.kafka import KafkaSettings

TRANSACTION_SECONDS = 15


class Fenced(BrokerError):
    """Another producer has taken the transactional id, or the transaction ran out of time."""


class TooLarge(BrokerError):
    def __init__(self, message: Message) -> None:
        super().__init__(f"the topic {message.topic} refuses {message.size} bytes; raise its max.message.bytes")
        self.refused = message


class Publisher:
    """With a transactional id, making one fences the id's earlier holder and settles its open transaction.

    After any failure it is closed, because the client would carry an aborted transaction's offsets into the next.
    """

    def __init__(self, settings: KafkaSettings, transactional_id: str | None = None, *, compress: bool = False) -> None:
        self._transactional = transactional_id is not None
        self._closed = False
        self._producer = connect(
            Producer,
            settings,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
            max_block_ms=TRANSACTION_SECONDS * 1000,
            retry_backoff_ms=20,
            linger_ms=50,
            batch_size=min(256 << 10, settings.max_request_bytes),
            max_request_size=settings.max_request_bytes,
            compression_type="gzip" if compress and settings.compression else None,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        if self._transactional:
            try:
                with broker_errors(f"start transactions as {transactional_id}"):
                    self._producer.init_transactions()
            except BaseException:
                self.close()
                raise

    def publish(
        self, messages: Sequence[Message], offsets: Mapping[Any, Any] | None = None, membership: Any = None
    ) -> None:
        """Return once the broker has every message. With a transactional id, all become visible or none does.

        `offsets` join the transaction on behalf of the group's member. After a BrokerError, what happened is unknown.
        """
        if self._closed:
            raise BrokerError("could not publish: the producer is closed")
        deadline = time.monotonic() + TRANSACTION_SECONDS

        def seconds_left() -> float:
            return max(0, deadline - time.monotonic())

        try:
            with broker_errors("publish"):
                if self._transactional:
                    self._producer.begin_transaction()
                self._send(messages, seconds_left())
                if offsets:
                    self._producer.add_offsets(offsets, membership, seconds_left())
                if self._transactional:
                    self._producer.commit(seconds_left())
        except BaseException as error:
            self.close()
            causes = (error.__cause__, self._producer.last_error)
            if any(isinstance(c, errors.ProducerFencedError | errors.InvalidProducerEpochError) for c in causes):
                raise Fenced(str(error)) from error
            raise

    def _send(self, messages: Sequence[Message], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        receipts = []
        for message in messages:
            try:
                receipts.append(
                    self._producer.send(
                        message.topic, message.value, message.key, [*message.headers], message.partition
                    )
                )
            except errors.MessageSizeTooLargeError:
                raise TooLarge(message) from None
        with suppress(errors.KafkaError):  # The receipts say more.
            self._producer.flush(seconds)
        for message, receipt in zip(messages, receipts, strict=True):
            try:
                receipt.get(max(0, deadline - time.monotonic()))
            except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                # The client fails every unsent message with the error of the one that was refused.
                refused = (m for m, r in zip(messages, receipts, strict=True) if r.failed())
                raise TooLarge(max(refused, key=lambda m: m.size, default=message)) from None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._producer.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def transactional_id(settings: KafkaSettings, name: str) -> str | None:
    """The id for a Publisher, under the prefix that ACLs grant; None if the delivery uses no transactions."""
    if settings.delivery == "at-least-once":
        return None
    return f"{settings.transactional_id_prefix or settings.group_id}-{name}"
