"""Make vLLM's processes end with ours, and keep them off our standard output.

vLLM's engine core outlives a killed parent, with the GPUs' memory. vLLM has no hook that runs in all its processes
from their start, but it does pickle its configuration into each. So a value in that configuration carries one end of
a pipe, and unpickling it starts a thread that exits the process when the other end closes.
"""

import multiprocessing
import os
import threading
from multiprocessing.connection import Connection
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, Self


class ParentWatchdog(str):
    """A string, and always the same one, because vLLM keys its compile cache by the configuration as JSON."""

    _end: Connection

    def __new__(cls, end: Connection) -> Self:
        watchdog = super().__new__(cls, "tether")
        watchdog._end = end
        return watchdog

    def __deepcopy__(self, _memo: Any) -> Self:
        return self

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return str, (str(self),)
        # vLLM uses cloudpickle, which would copy the descriptor's number and not pass the descriptor on.
        return _start_in_child, (DupFd(self._end.fileno()),)


def parent_watchdog() -> tuple[ParentWatchdog, Connection]:
    """The value for vLLM's configuration, and our end. Closing that, or dying, ends each process that got it."""
    theirs, ours = multiprocessing.Pipe(duplex=False)
    return ParentWatchdog(theirs), ours


def _start_in_child(descriptor: Any) -> ParentWatchdog:
    end = Connection(descriptor.detach(), writable=False)
    os.dup2(2, 1)  # NCCL and Gloo print to stdout, where our results go
    # Ctrl-C must reach only the worker, which needs the engine in order to drain. A new session would do that too,
    # but `nice` may rank processes only within their session, and the decoders must rank below the engine.
    os.setpgid(0, 0)
    threading.Thread(target=_exit_with_parent, args=(end,), name="parent-watchdog", daemon=True).start()
    return ParentWatchdog(end)


def _exit_with_parent(end: Connection) -> None:
    end.poll(None)
    os._exit(1)
