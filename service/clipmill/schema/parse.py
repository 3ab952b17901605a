"""Read a job from bytes or fields that came from outside."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from clipmill.errors import Code, JobError, Stage
from clipmill.schema.job import MAX_NESTING, Job


def _invalid(message: str) -> JobError:
    return JobError(Code.INVALID_JOB, Stage.PARSE, message)


class DuplicateKey(ValueError):
    pass


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The `object_pairs_hook` for JSON from outside. Parsers with this check built in refuse lone surrogates too."""
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise DuplicateKey(f"the key {name[:80]!r} appears twice")
    return fields


def parse_job(value: bytes | None) -> Job:
    """Read the value of a record as a job. Whatever the bytes, only JobError is raised."""
    if not value:
        raise _invalid("the record has no value; a job is a JSON object with a `url`")
    if value[0] == 0:  # Schema Registry's header: a zero, and the schema's id in four bytes.
        value = value[5:]
        if not value.lstrip().startswith(b"{"):
            raise _invalid(
                "the job is not JSON: it starts with a zero byte, as Avro and Protobuf from Schema Registry do; "
                "send UTF-8 JSON, plainly or with the JSON Schema serializer"
            )
    try:
        fields = json.loads(value.decode("utf-8-sig"), object_pairs_hook=unique_keys)
    except UnicodeDecodeError as error:
        raise _invalid(f"the job is not UTF-8 (at byte {error.start})") from None
    except DuplicateKey as error:
        raise _invalid(str(error)) from None
    except RecursionError:
        raise _invalid(f"the job is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise _invalid(f"the job is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise _invalid(f"a job is a JSON object with a `url`, not a JSON {type(fields).__name__}")
    return job_from_fields(fields)


def job_from_fields(fields: Mapping[str, Any]) -> Job:
    """Make a job of decoded fields, or raise JobError."""
    version = fields.get("schema_version", 1)
    if isinstance(version, bool) or not isinstance(version, int | float):
        raise _invalid("schema_version must be a number")
    if version != 1:
        message = f"schema_version is {version}; this release reads 1. Upgrade clipmill, or send a version 1 job"
        raise JobError(Code.UNSUPPORTED_VERSION, Stage.PARSE, message)
    try:
        return Job.model_validate(dict(fields))
    except ValidationError as error:
        raise _invalid(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Each mistake with its key and its reason. Values are left out, since they may be secrets."""
    lines = []
    for mistake in error.errors(include_url=False):
        key = ".".join(str(part) for part in mistake["loc"])
        reason = mistake["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {reason}" if key else reason)
    return "; ".join(lines)
