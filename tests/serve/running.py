"""A real server on a free loopback port, and ways to talk to it."""

import io
import socket
import threading
import time
from contextlib import contextmanager

import httpx
from PIL import Image

from tests.helpers import scene
from transom.web.lifetime import Server
from transom.web.serve.app import create_app
from transom.web.serve.schema import Limits

TOKEN = "a-token-for-the-tests"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def serving(model, token=None, origins=(), port=0, **limits):
    """Yield a client for `model`'s server."""
    limits = Limits(**{"max_megabytes": 1, "max_megapixels": 1, "queue": 32} | limits)
    return running(create_app(model, "<i>mine</i>", limits, token, origins), port)


@contextmanager
def running(app, port=0):
    server = Server(app)
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.server = server
                yield client
        finally:
            server.should_exit = True
            thread.join()


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def picture(seed=0, **size):
    return encoded(scene(seed, **size)[0])


def post(client, content, path="/predict", name="a.png", headers=None, **options):
    return client.post(path, files={"image": (name, content)}, params=options, headers=headers)


def raw_request(url, content, **headers):
    """The bytes of a request, as its head and its body."""
    request = httpx.Request("POST", url.join("/predict"), files={"image": ("a.png", content)}, headers=headers)
    lines = [b"POST /predict HTTP/1.1", *(b": ".join(pair) for pair in request.headers.raw)]
    return b"\r\n".join(lines) + b"\r\n\r\n", request.read()


def connect(url):
    return socket.create_connection((url.host, url.port), timeout=30)


def status_from(connection):
    return int(connection.recv(4096).split()[1])
