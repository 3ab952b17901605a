"""Serve `/healthz`, `/readyz` and `/metrics` from threads, so that they answer even when the event loop does not."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from socketserver import ThreadingTCPServer
from typing import Any, Protocol

import structlog
from prometheus_client import CollectorRegistry, MetricsHandler

from clipmill.errors import ConfigError
from clipmill.settings.worker import HttpSettings

log = structlog.get_logger()


class Service(Protocol):
    """Each verdict is whether the probe passes, and the text of its answer. Any thread may ask for it."""

    @property
    def registry(self) -> CollectorRegistry: ...

    def health(self) -> tuple[bool, str]: ...

    def readiness(self) -> tuple[bool, str]: ...

    def stop(self) -> None: ...


@contextmanager
def health_server(http: HttpSettings, service: Service) -> Iterator[None]:
    """Raises ConfigError if the port cannot be had."""
    try:
        server = _Server(http, service)
    except OSError as error:
        raise ConfigError(
            f"cannot serve health and metrics on {http.host}, port {http.port}: {error.strerror}; "
            "change http.host or http.port (0 takes a free port)"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="health", daemon=True).start()
        log.info("serving health and metrics", host=http.host, port=server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    """Not http.server's, which looks up its own name in the DNS before it listens."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, http: HttpSettings, service: Service) -> None:
        self.service = service
        self.address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
        super().__init__((http.host, http.port), _Handler)

    def handle_error(self, *_: Any) -> None:
        log.debug("a request for health or metrics failed", exc_info=True)


class _Handler(MetricsHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path, service = self.path.partition("?")[0], self.server.service
        if path == "/metrics":
            self.registry = service.registry
            super().do_GET()
        elif path not in ("/healthz", "/readyz"):
            self._say(HTTPStatus.NOT_FOUND, "try /healthz, /readyz or /metrics")
        else:
            passes, text = service.health() if path == "/healthz" else service.readiness()
            self._say(HTTPStatus.OK if passes else HTTPStatus.SERVICE_UNAVAILABLE, text)

    def _say(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode(errors="backslashreplace"))
