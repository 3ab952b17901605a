"""What can go wrong, sorted by whose fault it is."""

from enum import StrEnum

from clipmill.redact import redact_text

_MESSAGE_LIMIT = 1000
_ANSWER_LIMIT = 500


class Code(StrEnum):
    """Why a job failed. Readers must accept codes that they do not know."""

    # The job's fault: a dead letter at once.
    INVALID_JOB = "invalid_job"
    UNKNOWN_TASK = "unknown_task"
    UNKNOWN_RECIPE = "unknown_recipe"
    UNSUPPORTED_VERSION = "unsupported_version"
    SOURCE_FORBIDDEN = "source_forbidden"
    SOURCE_DENIED = "source_denied"
    SOURCE_NOT_FOUND = "source_not_found"
    VIDEO_UNREADABLE = "video_unreadable"
    VIDEO_TOO_LARGE = "video_too_large"
    RANGE_OUTSIDE_VIDEO = "range_outside_video"
    REQUEST_REJECTED = "request_rejected"
    RESULT_TOO_LARGE = "result_too_large"
    CANCELLED = "cancelled"
    # Perhaps the job's fault: a few tries first.
    DECODE_TIMEOUT = "decode_timeout"
    DECODER_CRASHED = "decoder_crashed"
    ANSWER_INVALID = "answer_invalid"
    ENGINE_ERROR = "engine_error"
    WORKER_CRASHED = "worker_crashed"
    INTERNAL_ERROR = "internal_error"
    # Some host's fault: retried with back-off first.
    SOURCE_UNAVAILABLE = "source_unavailable"


class Stage(StrEnum):
    """Where a job was when it failed."""

    PARSE = "parse"
    FETCH = "fetch"
    DECODE = "decode"
    ENGINE = "engine"
    CHECK = "check"
    PUBLISH = "publish"
    WORKER = "worker"


def _printable(text: str, limit: int) -> str:
    return text[:limit].encode(errors="backslashreplace").decode()


class JobError(Exception):
    """One job cannot be done. The message is redacted and bounded, and the error survives pickling."""

    def __init__(
        self, code: Code, stage: Stage, message: str, task: str | None = None, answer: str | None = None
    ) -> None:
        self.code = code
        self.stage = stage
        self.message = _printable(redact_text(message), _MESSAGE_LIMIT)
        self.task = task
        self.answer = None if answer is None else _printable(answer, _ANSWER_LIMIT)
        super().__init__(code, stage, self.message, task, self.answer)

    def __str__(self) -> str:
        return self.message


class ClipmillError(Exception):
    """Trouble that is no job's fault. Commands print the message, without a traceback, and exit non-zero."""


class ConfigError(ClipmillError):
    """A setting, a recipe, an input file or the surroundings are wrong. The message says what to do."""


class StoreDown(ClipmillError):
    """A configured store fails its probe, or a local root is missing. Its jobs wait."""


class EngineUnavailable(ClipmillError):
    """A remote engine does not answer for now. Jobs wait."""


class EngineBusy(EngineUnavailable):
    """A remote engine asks for fewer requests, which says nothing against this one."""


class EngineDead(ClipmillError):
    """The engine has died, stalled or failed the canary. The worker exits with its jobs still pending."""
