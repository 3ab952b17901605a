"""Let work that lasts long on one video say that it is getting on."""

import time
from collections.abc import Callable

_EVERY_SECONDS = 0.2
_send: Callable[[float], None] | None = None
_last = 0.0


def heartbeat(done: float = 0) -> None:
    """Start `decode.timeout_seconds` and `sources.timeout_seconds` anew. Cheap enough for every frame.

    `done` goes to the caller's `on_progress`. Call it from the work's own thread. Outside a decoder it does nothing.
    """
    global _last
    if _send and (now := time.monotonic()) - _last > _EVERY_SECONDS:
        _last = now
        _send(done)


def send_heartbeats_with(send: Callable[[float], None]) -> None:
    global _send
    _send = send
