"""Tell the user, on stderr, what a long command is doing."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tqdm import tqdm

from clipmill.redact import redact_text

_Item = TypeVar("_Item")
_LOG_SECONDS = 10


class _LogLines(tqdm):  # type: ignore[type-arg]
    """tqdm redraws one line, which in a log would never end."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """The text may quote a file or a record, whose control characters must not reach the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in redact_text(text))


def warn(text: str) -> None:
    (tqdm.write if sys.stderr.isatty() else print)(printable(text), file=sys.stderr)


def meter(doing: str, total: int | None = None, items: Iterable[Any] | None = None) -> "tqdm[Any]":
    """Shows a bar on a terminal, and an occasional line in a log."""
    kind, width, pause = (tqdm, None, 0.25) if sys.stderr.isatty() else (_LogLines, 0, _LOG_SECONDS)
    bar: tqdm[Any] = kind(
        items, doing, total, leave=False, unit="", ncols=width, miniters=1, mininterval=pause, delay=pause
    )
    return bar


def counted(items: Iterable[_Item], doing: str, total: int | None = None) -> Iterator[_Item]:
    yield from meter(doing, total, items)


def tally(counts: Mapping[str, int]) -> str:
    """Such as `12 source_not_found, 1 cancelled`."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items(), key=lambda item: -item[1]))


def rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
