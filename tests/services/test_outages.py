"""When something that the worker needs is away, jobs wait. When one host is, only its jobs suffer."""

import functools
import http.server
import socket
import threading
from collections import Counter

import pytest

from devtools.broker import Broker
from tests.support.topics import Topics, headers_of, wait_for
from tests.support.web import refuses
from tests.support.workers import Workers


@pytest.mark.usefixtures("broker")  # To skip where none can run.
def test_a_broker_outage_ends_with_the_work_resumed_and_the_model_still_loaded(tmp_path):
    with Broker() as own, Topics(own.address) as topics, Workers(topics, tmp_path) as workers:
        workers.flag("hold")
        sent = topics.submit(*workers.jobs(6, "hold"), *workers.jobs(60, "sleep-0.1"))
        worker = workers.start("short-transactions", pipeline__max_jobs=8, kafka__session_timeout_ms=30_000)
        topics.wait_for_outcomes(2)

        own.stop(kill=True)
        workers.flag("hold", False)
        worker.wait_for_event("a commit failed")
        own.start()

        assert topics.settle() == Counter(sent)
        assert not topics.dead_letters()
        assert (worker.poll(), workers.runs()["(load)"]) == (None, 1)


def test_jobs_wait_for_a_remote_engine_and_for_a_missing_store(topics, workers):
    worker = workers.start()
    worker.wait_for_event("partition adopted")
    workers.flag("engine-away")
    sent = topics.submit(*workers.jobs(6))
    # More tries than any job is given for a fault of its own.
    workers.wait_until_running("canary", times=9)
    workers.flag("engine-away", False)
    topics.wait_for_outcomes(6)

    root = workers.video.parent
    away = root.rename(root.with_name("unmounted"))
    sent += topics.submit(*workers.jobs(6, "later"))
    wait_for(lambda: str(root) in worker.log())
    assert topics.lag() == 6
    away.rename(root)

    assert topics.settle() == Counter(sent)
    assert not topics.dead_letters()


def test_a_new_worker_gives_every_bad_job_its_dead_letter(topics, workers):
    (broken := workers.video.with_name("broken.mp4")).write_text("<html>Not found</html>")
    plainly_bad = [{"url": str(broken), "job_id": f"broken-{n}"} for n in range(35)]
    plainly_bad += [{"url": str(broken.with_name(f"missing-{n}.mp4"))} for n in range(35)]
    sent = topics.submit(*plainly_bad)
    first = workers.start()
    assert topics.settle() == Counter(sent)
    assert first.stop() == 0

    # These look like a wrong setting, so they wait until a job works.
    sent += topics.submit(*({"url": f"/elsewhere/{n}.mp4"} for n in range(35)))
    workers.start().wait_for_event("an outage began")
    sent += topics.submit(workers.job("good"))
    assert topics.settle() == Counter(sent)
    codes = Counter(headers_of(letter)["clipmill.error.code"] for letter in topics.dead_letters())
    assert codes == {"video_unreadable": 35, "source_not_found": 35, "source_forbidden": 35}


class Videos(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403) if "Expires=1&" in self.path else super().do_GET()

    def log_message(self, *_):
        pass


def test_a_dead_host_and_expired_links_cost_only_their_own_jobs(topics, workers):
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Videos, directory=workers.video.parent)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, socket.socket() as never_listens:
        never_listens.bind(("127.0.0.1", 0))
        healthy, dead = (f"http://127.0.0.1:{s.getsockname()[1]}/tiny.mp4" for s in (server.socket, never_listens))
        sent = topics.submit(
            *({"url": f"{dead}?n={n}"} for n in range(20)),
            *({"url": f"{healthy}?n={n}&Expires=1&Signature=hush"} for n in range(8)),
            *({"url": f"{healthy}?n={n}"} for n in range(10)),
        )
        worker = workers.start(
            sources__allowed_networks=["127.0.0.1/32"], pipeline__max_jobs=4, pipeline__give_up_seconds=1
        )
        assert topics.settle() == Counter(sent)
        server.shutdown()

    codes = Counter(headers_of(letter)["clipmill.error.code"] for letter in topics.dead_letters())
    assert codes == {"source_unavailable": 20, "source_denied": 8}
    assert "hush" not in worker.log()


def test_a_throttling_store_and_a_job_that_the_engine_fails_stop_no_other(topics, workers, web):
    web.otherwise = refuses(503, "SlowDown")
    topics.submit(*({"url": f"s3://clips/{n}.mp4"} for n in range(60)), *workers.jobs(2, "error"), *workers.jobs(20))
    store = {"endpoint": web.url, "anonymous": True}
    workers.start(sources__stores={"s3": store}, pipeline__max_jobs=4, worker__defer_seconds=1)
    topics.wait_for_outcomes(22)
    web.otherwise = lambda request: request.send_file(workers.video.read_bytes())
    topics.wait_for_outcomes(82)

    assert len({result["job_id"] for result in topics.results()}) == len(topics.results()) == 80
    assert [headers_of(letter)["clipmill.error.code"] for letter in topics.dead_letters()] == ["engine_error"] * 2
