"""`/healthz` fails only for what a restart mends, and `/readyz` passes only while jobs can be done."""

import asyncio
import socket
import time
from dataclasses import replace

import pytest

from clipmill.errors import ConfigError, EngineDead
from clipmill.kafka.consumer.consumer import Backlog
from clipmill.pipeline import Load
from clipmill.recipes import load_recipe
from clipmill.services import Phase, Worker, WorkerStatus
from clipmill.services.health import health_server
from clipmill.services.labelling import Labelling
from clipmill.settings import Settings
from devtools.broker import free_port
from tests.support.monitoring import address_of, get, scrape
from tests.support.scripted import ScriptedEngine
from tests.support.topics import wait_for

LOAD = Load({}, 0, engine_available=True, stores_down=0)
WELL = WorkerStatus(Phase.RUNNING, 0, Backlog(broker_reachable=True), LOAD)


def serving(settings, status):
    worker = Worker(settings, None)
    worker.status = status
    return health_server(settings.http, worker)


def verdicts(address):
    return tuple(get(f"{address}/{probe}").text.splitlines()[0] for probe in ("healthz", "readyz"))


@pytest.mark.parametrize(
    ("change", "still_seconds", "statuses"),
    [
        ({}, 60, (200, 200)),
        ({"load": replace(LOAD, stores_down=1)}, 0, (200, 200)),
        ({"phase": Phase.CHECKING}, 0, (200, 503)),
        ({"phase": Phase.LOADING}, 7200, (200, 503)),
        ({"backlog": Backlog(broker_reachable=False)}, 45, (200, 503)),
        ({"load": replace(LOAD, engine_available=False)}, 0, (200, 503)),
        ({"phase": Phase.DRAINING}, 0, (200, 503)),
        ({"phase": Phase.DRAINING}, 301, (503, 503)),
        ({}, 301, (503, 503)),
        ({"phase": Phase.STOPPING}, 0, (503, 503)),
    ],
)
def test_the_probes_follow_the_status(change, still_seconds, statuses):
    port = free_port()
    status = replace(WELL, last_turn=time.monotonic() - still_seconds, **change)
    with serving(Settings(http={"port": port}), lambda: status):
        answers = [get(f"http://127.0.0.1:{port}/{path}").status_code for path in ("healthz", "readyz?verbose", "")]
    assert answers == [*statuses, 404]


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        server = serving(Settings(http={"port": port}), lambda: WELL)
        with pytest.raises(ConfigError, match=f"port {port}.*http.port"), server:
            pass


def test_a_worker_is_healthy_while_it_loads_and_waits_and_ready_only_while_it_can_work(workers):
    missing = workers.folder / "unmounted"
    workers.flag("loading")
    worker = workers.start(sources__local_roots=[str(missing)])
    address = address_of(worker)
    workers.wait_until_running("(load)")
    assert verdicts(address) == ("ok", "the worker is loading")
    assert scrape(address).value("clipmill_phase", phase="loading") == 1
    assert str(missing) in " ".join(event["finding"] for event in worker.events("a check found"))

    workers.flag("loading", raised=False)
    wait_for(lambda: verdicts(address) == ("ok", "ok"))
    workers.topics.submit({"url": str(missing / "tiny.mp4")})
    wait_for(lambda: scrape(address).value("clipmill_stores_down") == 1)
    assert verdicts(address) == ("ok", "ok")

    workers.flag("engine-away")
    wait_for(lambda: verdicts(address) == ("ok", "the engine is not available"))


async def test_a_stalled_engine_fails_the_health_check_while_closing_it_hangs(workers):
    port = free_port()
    settings = Settings(
        kafka=workers.topics.settings,
        sources={"local_roots": [workers.folder]},
        decode={"processes": 1},
        pipeline={"canary": False, "stall_seconds": 0.5},
        http={"port": port},
    )
    closing, closed = asyncio.Event(), asyncio.Event()

    class Stalled(ScriptedEngine):
        async def close(self):
            closing.set()
            await closed.wait()

    worker = Worker(
        settings, Labelling(settings, load_recipe(settings.recipe), Stalled(lambda request: asyncio.sleep(3600)))
    )
    workers.topics.submit(workers.job("any"))
    with health_server(settings.http, worker):
        running = asyncio.create_task(worker.run())
        await closing.wait()
        # This call blocks the event loop, which the probes do not need.
        assert get(f"http://127.0.0.1:{port}/healthz").status_code == 503
        closed.set()
        with pytest.raises(EngineDead, match="stalled"):
            await running
