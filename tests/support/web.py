"""A loopback web server that serves bytes, with or without ranges, and misbehaves on request."""

import hashlib
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        route = self.server.routes.get(self.path.partition("?")[0], self.server.otherwise)
        with suppress(ConnectionError):
            self.answer(404) if route is None else route(self)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.server.bytes_sent += len(body)
        self.wfile.write(body)

    def send_file(self, data, ranges=True, etag=True, most=1 << 40):
        headers = {"ETag": f'"{hashlib.sha256(data[-1000:]).hexdigest()}"'} if etag else {}
        headers["Last-Modified"] = "Thu, 01 Jan 2026 00:00:00 GMT"
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (ranges and asked):
            return self.answer(200, data, headers)
        start = int(asked[1])
        stop = min(int(asked[2]) + 1, len(data), start + most)
        if start >= len(data):
            return self.answer(416)
        return self.answer(206, data[start:stop], headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"})

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.otherwise = None  # responds at every path without a route
        self.routes, self.requests, self.bytes_sent = {}, [], 0

    def route(self, path, respond):
        """`respond` is given the request's handler. Returns the URL."""
        self.routes[path] = respond
        return self.url + path

    def file(self, path, data, **manner):
        return self.route(path, lambda request: request.send_file(data, **manner))

    def handle_error(self, *_):
        pass  # clients hang up on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def refuses(status, word="", headers=None):
    """A route that answers as S3 does when it refuses."""
    return lambda request: request.answer(
        status, f"<Error><Code>{word}</Code></Error>".encode() if word else b"", headers
    )
