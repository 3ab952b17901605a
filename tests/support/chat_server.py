"""A scripted HTTP server on loopback, for the faults of remote engines."""

import json
import math
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Reply:
    status: int | None = 200
    """None drops the connection."""
    body: Any = ""
    headers: dict = field(default_factory=dict)


def completion(text="Fine.", **choice):
    """With no more than the least of servers sends."""
    return Reply(body={"choices": [{"message": {"content": text}, "finish_reason": "stop", **choice}]})


def verdict(support):
    """The reply to a claim."""
    top = [{"token": word, "logprob": math.log(share)} for word, share in (("Yes", support), ("No", 1 - support))]
    return completion("Yes", finish_reason="length", logprobs={"content": [{**top[0], "top_logprobs": top}]})


class ChatServer:
    """A GET gets `listing`. A POST gets the next of `script`, and then whatever `answer(body)` returns."""

    def __init__(self):
        self.listing = Reply(404)
        self.script = []
        self.answer = lambda body: completion()
        self.posts = []  # (path, headers, body)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.address = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.owner.listing)

    def do_POST(self):
        owner = self.server.owner
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        body = sent if self.headers.get_content_type() == "multipart/form-data" else json.loads(sent)
        owner.posts.append((self.path, self.headers, body))
        self._send(owner.script.pop(0) if owner.script else owner.answer(body))

    def _send(self, reply):
        if reply.status is None:
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
