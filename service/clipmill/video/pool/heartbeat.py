"""Let work that lasts long on one video say that it is getting on."""

import time
from collections.abc import Callable

_EVERY_SECONDS = 0.2
_send: Callable[[], None] | None = None
_last = 0.0


def heartbeat() -> None:
    """Start `decode.timeout_seconds` and `sources.timeout_seconds` anew. Cheap enough for every frame.

    Call it from the thread that runs the work. Outside a decoder process it does nothing.
    """
    global _last
    if _send and (now := time.monotonic()) - _last > _EVERY_SECONDS:
        _last = now
        _send()


def send_heartbeats_with(send: Callable[[], None]) -> None:
    global _send
    _send = send
