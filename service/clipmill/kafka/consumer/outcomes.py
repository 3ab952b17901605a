"""Turn an outcome into the one message that carries it, within its topic's size limit."""

from collections.abc import Callable
from dataclasses import dataclass

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.client.records import Message, Record
from clipmill.kafka.dlq.letters import dead_letter
from clipmill.messages import Diagnosis, Failure, Outcome, Result
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class EncodedOutcome:
    """An outcome as it goes out. A result that cannot be sent has become a failure."""

    record: Record
    outcome: Outcome
    message: Message


def encode(
    record: Record, outcome: Outcome, settings: KafkaSettings, fits: Callable[[Message], bool]
) -> EncodedOutcome:
    """One message over the limit would abort every transaction for ever."""
    if isinstance(outcome, Result):
        outcome.details.source = record.source
        try:
            return EncodedOutcome(record, outcome, _result(record, outcome, settings.results_topic, fits))
        except JobError as error:
            diagnosis = Diagnosis(code=error.code, message=error.message, stage=error.stage)
            outcome = Failure(job_id=outcome.job_id, url=outcome.url, error=diagnosis, partial_answers=outcome.answers)
    topic = settings.dead_letters_topic
    return EncodedOutcome(record, outcome, dead_letter(record, outcome, topic, fits))


def _result(record: Record, result: Result, topic: str, fits: Callable[[Message], bool]) -> Message:
    try:
        message = Message(topic, result.job_id.encode(), result.to_json(), record.own_headers())
    except ValueError as error:
        raise JobError(Code.INTERNAL_ERROR, Stage.PUBLISH, f"the result cannot be written as JSON: {error}") from None
    if not fits(message):
        raise JobError(
            Code.RESULT_TOO_LARGE,
            Stage.PUBLISH,
            f"the result and its headers are {message.size} bytes, more than {topic} takes; "
            "send less metadata, or raise the topic's max.message.bytes",
        )
    return message
