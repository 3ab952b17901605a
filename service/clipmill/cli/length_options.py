"""`--frames` and `--fps`, which `split` and `pack` must read alike."""

import re
from fractions import Fraction
from typing import Annotated

import typer

_MOST_FPS = 240


def _rate(text: str) -> Fraction:
    try:
        if 0.01 <= (rate := Fraction(text)) <= _MOST_FPS:
            return rate.limit_denominator(1001)
    except (ValueError, ZeroDivisionError):
        pass
    raise typer.BadParameter(f"{text!r} is not a rate from 0.01 to {_MOST_FPS}, such as 24, 12.5 or 30000/1001")


Fps = Annotated[
    Fraction | None,
    typer.Option(
        parser=_rate, metavar="RATE", help="The constant frame rate of the set. By default, each video's own."
    ),
]


def lengths(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\s*[1-9][0-9]{0,5}([\s,]+[1-9][0-9]{0,5})*[\s,]*", text):
        raise typer.BadParameter(f"{text!r} is not a list of numbers of frames, such as 49,81", param_hint="--frames")
    return tuple(sorted({*map(int, re.findall("[0-9]+", text))}))
