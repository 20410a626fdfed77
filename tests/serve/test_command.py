"""Starting and stopping."""

import importlib.util
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

import transom
from tests.helpers import needs_posix
from tests.serve.running import TOKEN, connect, picture, raw_request, status_from, wait_until
from transom.web.listening import TOKEN_VARIABLE


class Bound(Exception):
    pass


@pytest.fixture
def never_bound(monkeypatch):
    """Stop `serve` where it would take its address, so that no test listens beyond loopback."""

    def bind(_, address):
        raise Bound(address[0])

    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(socket.socket, "bind", bind)


@pytest.mark.usefixtures("never_bound")
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_any_address_but_loopback_needs_a_token(host, monkeypatch):
    for value in ("", "short", f"{TOKEN} two"):
        monkeypatch.setenv(TOKEN_VARIABLE, value)
        with pytest.raises(transom.InputError, match=TOKEN_VARIABLE) as refusal:
            transom.serve("model", host=host)
        assert TOKEN not in str(refusal.value)


@pytest.mark.usefixtures("never_bound")
def test_the_default_is_loopback_and_a_token_opens_other_addresses(monkeypatch):
    with pytest.raises(Bound, match=r"127\.0\.0\.1"):
        transom.serve("model")
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    with pytest.raises(Bound, match=r"0\.0\.0\.0"):
        transom.serve("model", host="0.0.0.0")


@pytest.mark.parametrize("option", [{"port": 70000}, {"queue": 0}, {"max_megabytes": 0}, {"max_megapixels": 1000}])
def test_a_bad_option_is_named(option):
    with pytest.raises(transom.InputError, match=next(iter(option))):
        transom.serve("model", **option)


def test_a_port_in_use_is_named_before_the_model_is_opened():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(transom.InputError, match="another --port"):
        transom.serve("model", port=taken.getsockname()[1])


def test_the_missing_extra_is_named(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "fastapi" else find_spec(name))
    with pytest.raises(transom.InputError, match=r"fastapi.*\[serve\]"):
        transom.serve("model")


def is_closed(url):
    try:
        connect(url).close()
    except ConnectionError:
        return True
    return False


@needs_posix
def test_sigterm_finishes_the_requests_in_hand(trained):
    command = [sys.executable, "-m", "transom", "serve", trained("classify")[1], "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = httpx.URL(next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))))
            head, body = raw_request(url, picture(), Expect="100-continue")
            with connect(url) as connection:
                connection.sendall(head)
                assert status_from(connection) == 100
                server.send_signal(signal.SIGTERM)
                wait_until(lambda: is_closed(url))
                connection.sendall(body)
                assert status_from(connection) == 200
            assert server.wait(60) == 0
            assert server.stderr.read() == ""
        finally:
            server.kill()
