"""`clipmill sink`, which sends itself a signal at one moment: `python -m tests.support.sink_main KILL file 2 URL …`."""

import itertools
import os
import signal
import sys

import pyarrow.parquet as pq

from clipmill.cli import main
from clipmill.kafka.client.member import Member
from clipmill.storage.output import Location

MOMENTS = {
    "intent": (Member, "commit", lambda *_: True),
    "file": (pq, "write_table", lambda *_: True),
    "receipt": (Location, "write_bytes", lambda file, _: "/batches/" in str(file)),
}
"""The signal comes just before such a call."""

if __name__ == "__main__":
    _, name, moment, nth, *arguments = sys.argv
    owner, method, counts = MOMENTS[moment]
    original, calls = getattr(owner, method), itertools.count(1)

    def trapped(*given, **options):
        if counts(*given) and next(calls) == int(nth):
            os.kill(os.getpid(), signal.Signals[f"SIG{name}"])
        return original(*given, **options)

    setattr(owner, method, trapped)
    sys.argv[1:] = ["sink", *arguments]
    main()
