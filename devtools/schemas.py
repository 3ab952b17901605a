"""The JSON Schemas and the AsyncAPI document, derived from the models."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from clipmill.kafka.client.records import RESERVED_PREFIX
from clipmill.recipes import Recipe
from clipmill.recipes.load import BUILT_IN
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.result import Result
from clipmill.settings import Settings

Schema = dict[str, Any]
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _schema(model: type[BaseModel]) -> Schema:
    return {"$schema": _DIALECT, **model.model_json_schema()}


def _any_given(*names: str) -> Schema:
    return {"anyOf": [{"required": [name], "properties": {name: {"type": "number"}}} for name in names]}


def job_schema() -> Schema:
    schema = _schema(Job)
    schema["properties"]["run_types"] = {
        **schema["properties"]["tasks"],
        "title": "Run Types",
        "description": "Another name for `tasks`.",
    }
    mixed_range = {"allOf": [_any_given("start_frame", "end_frame"), _any_given("start_seconds", "end_seconds")]}
    schema["not"] = {"anyOf": [mixed_range, {"required": ["tasks", "run_types"]}]}
    return schema


def result_schema() -> Schema:
    schema = _schema(Result)
    schema["required"].insert(0, "schema_version")
    schema["not"] = {"required": ["error"]}
    return schema


def recipe_schema() -> Schema:
    """A recipe as it is written, before `extends` and the short forms are resolved."""
    schema = _schema(Recipe)
    properties, definitions = schema["properties"], schema["$defs"]
    properties["extends"] = {
        "type": "string",
        "examples": list(BUILT_IN),
        "description": "The recipe that this one changes: a built-in name, or a file beside this one.",
    }
    value = {"type": ["string", "number", "boolean", "null"]}
    values = {"anyOf": [value, {"type": "array", "items": value, "minItems": 1}]}
    for key in ("in", "not"):
        tests = definitions["Condition"]["properties"]
        tests[key] = values | {"description": tests[key]["description"]}
    definitions["Condition"] = {"anyOf": [values, definitions["Condition"]]}
    for name in ("Category", "SubTag"):
        definitions[name] = {"anyOf": [{"type": "string"}, definitions[name]]}
    definitions["Task"]["type"] = ["object", "null"]
    del schema["required"]
    definitions["Task"].pop("required", None)
    answered = [{"required": [key]} for key in ("prompt", "given", "transcribe", "embed")]
    standing_alone = {"additionalProperties": {"type": "object", "anyOf": answered}}
    schema["anyOf"] = [{"required": ["extends"]}, {"required": ["tasks"], "properties": {"tasks": standing_alone}}]
    return schema


def failure_schema() -> Schema:
    return _schema(Failure)


def dead_letter_schema() -> Schema:
    """A dead letter's headers, as an object of strings."""
    always = {
        "schema_version": "The version of these headers: 1.",
        "error.code": "Why the job failed. An open set.",
        "source.topic": "The topic of the job's record.",
        "source.partition": "Its partition.",
        "source.offset": "Its offset.",
        "replays": "How often the job had been replayed before it failed this time.",
    }
    sometimes = {
        "job_id": "The job's id, or `topic:partition:offset` for an unreadable record.",
        "error.message": "What went wrong, less credentials.",
        "error.stage": "Where the job was when it failed.",
        "error.task": "The task that failed.",
        "error.answer": "The start of a rejected answer.",
        "partial_answers": "The answers that did pass, as a JSON object.",
        "submission": "The name of the submission that held the job.",
        "incomplete": "Present when the record could not be copied. Replay then reads it from its source.",
    }
    return {
        "$schema": _DIALECT,
        "title": "Dead letter headers",
        "type": "object",
        "properties": {
            RESERVED_PREFIX + name: {"type": "string", "description": meaning}
            for name, meaning in (always | sometimes).items()
        },
        "required": [RESERVED_PREFIX + name for name in always],
    }


def asyncapi() -> Schema:
    kafka = Settings().kafka

    def payload(name: str) -> Schema:
        return {"schemaFormat": "application/schema+json;version=draft-2020-12", "schema": {"$ref": f"./{name}.json"}}

    channels = {
        "jobs": (kafka.jobs_topic, "receive", {"summary": "A clip to label.", "payload": payload("job")}),
        "results": (
            kafka.results_topic,
            "send",
            {"summary": "A labelled clip, keyed by job_id. Read it as read_committed.", "payload": payload("result")},
        ),
        "deadLetters": (
            kafka.dead_letters_topic,
            "send",
            {
                "summary": "A failed job's key, value and headers, byte for byte, with the diagnosis in more headers.",
                "contentType": "application/octet-stream",
                "headers": payload("dead-letter"),
            },
        ),
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "clipmill worker", "version": version("clipmill")},
        "defaultContentType": "application/json",
        "servers": {"broker": {"host": kafka.bootstrap_servers, "protocol": "kafka"}},
        "channels": {
            name: {"address": topic, "messages": {"record": message}} for name, (topic, _, message) in channels.items()
        },
        "operations": {
            f"{action}{name[0].upper()}{name[1:]}": {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
            for name, (_, action, _) in channels.items()
        },
    }
