"""Turn an outcome into the one message that carries it, within its topic's size limit."""

from dataclasses import dataclass

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.dead_letters import dead_letter
from clipmill.kafka.records import Message, Record
from clipmill.messages import Diagnosis, Failure, Outcome, Result
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class Sealed:
    """An outcome as it goes out. A result that cannot be sent has become a failure."""

    record: Record
    outcome: Outcome
    message: Message


def seal(record: Record, outcome: Outcome, settings: KafkaSettings, limits: dict[str, int]) -> Sealed:
    """`limits` holds the most bytes that each topic takes. One message over it would abort every transaction."""
    if isinstance(outcome, Result):
        outcome.details.source = record.source
        try:
            return Sealed(record, outcome, _result(record, outcome, settings.results_topic, limits))
        except JobError as error:
            diagnosis = Diagnosis(code=error.code, message=error.message, stage=error.stage)
            outcome = Failure(job_id=outcome.job_id, url=outcome.url, error=diagnosis, partial_answers=outcome.answers)
    topic = settings.dead_letters_topic
    return Sealed(record, outcome, dead_letter(record, outcome, topic, limits[topic]))


def _result(record: Record, result: Result, topic: str, limits: dict[str, int]) -> Message:
    try:
        message = Message(topic, result.job_id.encode(), result.to_json(), record.own_headers())
    except ValueError as error:
        raise JobError(Code.INTERNAL_ERROR, Stage.PUBLISH, f"the result cannot be written as JSON: {error}") from None
    if message.size > limits[topic]:
        raise JobError(
            Code.RESULT_TOO_LARGE,
            Stage.PUBLISH,
            f"the result and its headers are {message.size} bytes, and {topic} takes {limits[topic]}; "
            "send less metadata, or raise the topic's max.message.bytes",
        )
    return message
