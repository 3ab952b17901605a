"""What a check finds."""

from dataclasses import dataclass
from enum import StrEnum

GIB = 1 << 30


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    DOWN = "down"  # A worker starts all the same, and waits for it.
    ERROR = "error"  # A worker does not start.


@dataclass(frozen=True)
class Finding:
    """Unless all is well, the text says what to do."""

    level: Level
    subject: str
    text: str


def amount(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / (1 << 20):.0f} MiB"
