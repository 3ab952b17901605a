"""Tell the user, on stderr, what a long command is doing."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from clipmill.redact import redact_text

_Item = TypeVar("_Item")
_TERMINAL_SECONDS = 0.25
_LOG_SECONDS = 10
_CLEAR_LINE = "\r\x1b[K"


def warn(text: str) -> None:
    """The text may quote a file, whose control characters must not reach the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in redact_text(text))
    print(f"{_CLEAR_LINE if sys.stderr.isatty() else ''}{shown}", file=sys.stderr, flush=True)


def counted(items: Iterable[_Item], doing: str, total: int | None = None) -> Iterator[_Item]:
    """Shows a line that changes on a terminal, and an occasional new one in a log."""
    terminal = sys.stderr.isatty()
    pause = _TERMINAL_SECONDS if terminal else _LOG_SECONDS
    started = shown = time.monotonic()
    try:
        for count, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - shown >= pause:
                shown, rate = now, count / (now - started)
                of = f" of {total:,}, {duration((total - count) / rate)} left" if total else ""
                line = f"{doing}: {count:,}{of} ({rate:,.0f} a second)"
                print(_CLEAR_LINE + line if terminal else line + "\n", end="", file=sys.stderr, flush=True)
    finally:
        if terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
