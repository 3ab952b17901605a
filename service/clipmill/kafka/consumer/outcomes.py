"""Turn a record's ending into the messages that are committed for it, each within its topic's size limit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from clipmill.errors import Code, JobError, Stage
from clipmill.kafka.client.records import RECIPE_HEADER, SUBMISSION_HEADER, Message, Record
from clipmill.kafka.consumer.abridge import abridgements
from clipmill.kafka.dlq.letters import dead_letter, json_object, named_recipe
from clipmill.schema.failure import Failure, Outcome
from clipmill.schema.job import Job
from clipmill.schema.parse import parse_job
from clipmill.schema.result import Result, SplitResult
from clipmill.settings.kafka import KafkaSettings


@dataclass(frozen=True)
class FollowUp:
    """New jobs, committed with the record that ends: a video's shots, or else a copy of a job that is deferred."""

    jobs: Sequence[Message]
    result: SplitResult | None = None


Ending = Outcome | FollowUp


@dataclass(frozen=True)
class EncodedOutcome:
    """An ending as it goes out. One that cannot be sent has become a failure."""

    record: Record
    outcome: Ending
    messages: Sequence[Message]


def encode(record: Record, ending: Ending, settings: KafkaSettings, fits: Callable[[Message], bool]) -> EncodedOutcome:
    """One message over the limit would abort every transaction for ever."""
    if not isinstance(ending, Failure):
        result, jobs = (ending, ()) if isinstance(ending, Result) else (ending.result, ending.jobs)
        try:
            if isinstance(result, Result):
                for form in abridgements(result):
                    if fits(message := _result(record, form, settings.results_topic)):
                        return EncodedOutcome(record, form, [message])
            messages = [*([_result(record, result, settings.results_topic)] if result else []), *jobs]
            for message in messages:
                _check_size(message, fits)
            return EncodedOutcome(record, ending, messages)
        except JobError as error:
            ending = Failure.of(job_of(record), error, result.answers if isinstance(result, Result) else None)
    return EncodedOutcome(record, ending, [dead_letter(record, ending, settings.dead_letters_topic, fits)])


def is_deferral(ending: Ending) -> bool:
    return isinstance(ending, FollowUp) and ending.result is None


def job_of(record: Record) -> Job | str:
    """The job. If it cannot be read, then the id that its producer gave, or else the record's place."""
    with suppress(JobError):
        return parse_job(record.value)
    with suppress(ValueError):
        if job_id := Job(url="-", job_id=json_object(record.value).get("job_id")).job_id:
            return job_id
    return str(record.source)


def _result(record: Record, result: Result | SplitResult, topic: str) -> Message:
    details = result.details if isinstance(result, Result) else result
    details.source, details.submission = record.source, record.header(SUBMISSION_HEADER)
    recipe = [(RECIPE_HEADER, named.encode())] if (named := named_recipe(record)) else []
    try:
        return Message(topic, result.job_id.encode(), result.to_json(), [*record.own_headers(), *recipe])
    except ValueError as error:
        raise JobError(Code.INTERNAL_ERROR, Stage.PUBLISH, f"the result cannot be written as JSON: {error}") from None


def _check_size(message: Message, fits: Callable[[Message], bool]) -> None:
    if not fits(message):
        raise JobError(
            Code.RESULT_TOO_LARGE,
            Stage.PUBLISH,
            f"the result and its headers are {message.size} bytes, more than {message.topic} takes; "
            "send less metadata, or raise the topic's max.message.bytes",
        )
