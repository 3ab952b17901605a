"""Run a real model server on loopback, and know what its JPEGs do to a clip."""

import base64
import contextlib
import io
import os
import signal
import socket
import subprocess
import time
from dataclasses import replace

import httpx
import numpy as np
from PIL import Image

from clipmill.engines.remote import jpeg_base64


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, ready_url, log, environment=None):
    """Waits until the address answers 200. Afterwards the server goes, with all its processes."""
    with log.open("w") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (environment or {}), start_new_session=True
        )
    try:
        deadline = time.monotonic() + 500
        while not _is_ready(ready_url):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-5000:]
            time.sleep(0.5)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_ready(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def after_jpeg(clip):
    if clip is None:
        return None
    frames = [Image.open(io.BytesIO(base64.b64decode(jpeg_base64(frame)))) for frame in clip.pixels]
    pixels = np.stack(frames)
    assert np.abs(pixels.astype(int) - clip.pixels).mean() < 2
    return replace(clip, pixels=pixels)
