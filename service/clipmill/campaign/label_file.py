"""The file of `label --out`: one line a job, from which a later run goes on."""

import fcntl
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter, ValidationError

from clipmill.errors import ConfigError
from clipmill.progress import warn
from clipmill.schema.failure import Outcome
from clipmill.schema.result import Result
from clipmill.storage.atomic import whole_file

_OUTCOME = TypeAdapter[Outcome](Outcome)
_LINE_START = b'{"schema_version":1,"job_id":'
_OTHER_FORMATS = (".parquet", ".csv", ".tsv", ".xlsx", ".gz")

JobKey = tuple[str, str | None]
"""A job's id and its recipe's hash, which a job that cannot run lacks. One clip may come with several recipes."""


@contextmanager
def label_file(path: Path, resume: Iterable[JobKey] | None) -> Iterator[tuple[BinaryIO, Counter[JobKey]]]:
    """The file, open for appending, and how many results it holds for each job.

    `resume` has the jobs of this run. Their failures are taken out of the file, since they are tried again.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ConfigError(
            f"--out writes JSON Lines, not {path.suffix}; `clipmill export` converts that file afterwards"
        )
    labelled: Counter[JobKey] = Counter()
    with ExitStack() as stack:
        file = stack.enter_context(_locked(path))
        if path.stat().st_size:
            if resume is None:
                raise ConfigError(f"{path} is not empty; give --resume to go on with it, or delete it")
            with path.open("rb") as earlier, whole_file(path.resolve(), stat.S_IMODE(path.stat().st_mode)) as partial:
                file = stack.enter_context(_locked(partial))
                file.writelines(_kept_lines(earlier, path, set(resume), labelled))
                file.flush()
        yield file, labelled


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another run is writing {path}; stop it, or give another --out") from None
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        yield file


def _kept_lines(lines: Iterable[bytes], path: Path, jobs: set[JobKey], labelled: Counter[JobKey]) -> Iterator[bytes]:
    recipes = dict(jobs)
    for number, line in enumerate(lines, 1):
        if not (text := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            outcome = _OUTCOME.validate_json(text)
        except ValidationError:
            if line.endswith(b"\n") or not _LINE_START.startswith(text.strip(b"\0")[: len(_LINE_START)]):
                raise ConfigError(
                    f"cannot resume {path}: line {number} is no output of `clipmill label`; give another --out"
                ) from None
            warn(f"{path}: line {number} was cut off, so its clip is labelled again")
            continue
        if isinstance(outcome, Result):
            made_with = outcome.details.recipe
            wanted = made_with.hash if (outcome.job_id, made_with.hash) in jobs else recipes.get(outcome.job_id)
            if wanted not in (None, made_with.hash):
                raise ConfigError(
                    f"cannot resume {path}: line {number} has the recipe {made_with.name} ({made_with.hash}), and "
                    f"this run has {wanted}; use that recipe, or give another --out"
                )
            labelled[outcome.job_id, wanted] += 1
        elif outcome.job_id in recipes:
            continue
        yield text + b"\n"
