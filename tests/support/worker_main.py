"""A real worker with a scripted engine: `python -m tests.support.worker_main FOLDER [TRAP]...`.

A job's id says what the engine does with it:

    hold-*         waits while the file FOLDER/hold exists
    sleep-0.5-*    takes that many seconds
    kill-*         kills the worker
    fatal-*        kills the engine
    error-*        always gets a 502

The files FOLDER/engine-{away,failing,broken,stalled,dead} affect every request. Each job that reaches the engine, and
each start of the engine, adds a line to FOLDER/runs. Traps, listed at the end, put faults into the Kafka client.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import structlog
from kafka import ConsumerGroupMetadata, errors

from clipmill.errors import ClipmillError, EngineDead, EngineUnavailable
from clipmill.kafka.client.internals import Producer
from clipmill.kafka.client.publisher import Publisher
from clipmill.kafka.client.records import Commit
from clipmill.kafka.consumer.ledger import Ledger
from clipmill.logs import configure_logs
from clipmill.services import run_worker
from clipmill.settings.load import load_settings
from tests.support.scripted import ScriptedEngine


class EngineByJobId(ScriptedEngine):
    def __init__(self, folder):
        super().__init__(self._answer)
        self._folder = folder
        self._runs = (folder / "runs").open("a", buffering=1)

    async def start(self):
        self._runs.write("(load)\n")
        await self._while("loading")
        return await super().start()

    async def check(self):
        if (self._folder / "engine-away").exists():
            raise EngineUnavailable("the scripted engine is away")
        if (self._folder / "engine-dead").exists():
            raise EngineDead("the scripted engine has died")

    async def _while(self, flag):
        while (self._folder / flag).exists():
            await asyncio.sleep(0.05)

    async def _answer(self, request):
        job_id = structlog.contextvars.get_contextvars()["job_id"]
        if not request.json_schema:
            self._runs.write(f"{job_id}\n")
        await self._while("engine-stalled")
        match job_id.split("-"):
            case ["hold", *_]:
                await self._while("hold")
            case ["sleep", seconds, *_]:
                await asyncio.sleep(float(seconds))
            case ["kill", *_]:
                os.kill(os.getpid(), signal.SIGKILL)
            case ["fatal", *_]:
                raise EngineDead("this job has killed the scripted engine")
            case ["error", *_]:
                raise EngineUnavailable("the scripted engine answered 502")
        await self.check()
        if (self._folder / "engine-failing").exists():
            raise EngineUnavailable("the scripted engine answered 500, and passes its health check")
        return "" if (self._folder / "engine-broken").exists() else None


def at_first_outcome(step, *, before=None, after=None):
    """Act once, at a step of the first transaction that carries an outcome."""
    publish, original = Publisher.publish, getattr(Producer, step)

    def trapped(*arguments):
        setattr(Producer, step, original)
        before and before()
        original(*arguments)
        after and after()

    def arm(publisher, messages, *arguments):
        if any(not message.topic.endswith(".notices") for message in messages):
            Publisher.publish = publish
            setattr(Producer, step, trapped)
        publish(publisher, messages, *arguments)

    Publisher.publish = arm


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    # Sent to the process, it could let this thread run on for a moment.
    signal.raise_signal(signal.SIGSTOP)


def time_out():
    raise errors.KafkaTimeoutError("trapped")


def switch_off_fencing():
    add_offsets = Producer.add_offsets
    Producer.add_offsets = lambda producer, offsets, membership, seconds: add_offsets(
        producer, offsets, ConsumerGroupMetadata(membership.group_id), seconds
    )


def switch_off_the_ledger():
    Ledger.inherit = classmethod(lambda cls, commit: cls(Commit(*commit).offset))


TRAPS = {
    "die-before-offsets": lambda: at_first_outcome("add_offsets", before=die),
    "die-before-commit": lambda: at_first_outcome("commit", before=die),
    "die-after-commit": lambda: at_first_outcome("commit", after=die),
    "freeze-before-offsets": lambda: at_first_outcome("add_offsets", before=freeze),
    "freeze-before-commit": lambda: at_first_outcome("commit", before=freeze),
    "commit-is-lost": lambda: at_first_outcome("commit", before=time_out),
    "reply-is-lost": lambda: at_first_outcome("commit", after=time_out),
    "short-transactions": lambda: setattr(sys.modules[Publisher.__module__], "TRANSACTION_SECONDS", 7),
    "long-transactions": lambda: setattr(sys.modules[Publisher.__module__], "TRANSACTION_SECONDS", 180),
    "no-fencing": switch_off_fencing,
    "no-ledger": switch_off_the_ledger,
}

if __name__ == "__main__":
    for trap in sys.argv[2:]:
        TRAPS[trap]()
    settings = load_settings()
    configure_logs(settings.log.level, "json")
    try:
        sys.exit(run_worker(settings, engine=EngineByJobId(Path(sys.argv[1]))))
    except ClipmillError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
