"""`serve`."""

import ipaddress
import os
import socket
from pathlib import Path

import torch
from pydantic import ValidationError

from transom.api.predicting.model import Model, load
from transom.errors import InputError, explain_invalid, require_extra
from transom.fast import compile_kernels

TOKEN_VARIABLE = "TRANSOM_TOKEN"
_SHORTEST_TOKEN = 16
_MAKE_TOKEN = f'export {TOKEN_VARIABLE}=$(python -c "import secrets; print(secrets.token_urlsafe())")'


def _check_token(token: str | None, address: str) -> None:
    if token is None:
        if not ipaddress.ip_address(address).is_loopback:
            raise InputError(f"other machines can reach {address}, so it needs a token. To make one:\n  {_MAKE_TOKEN}")
    elif len(token) < _SHORTEST_TOKEN or not all("!" <= letter <= "~" for letter in token):
        raise InputError(
            f"a token needs at least {_SHORTEST_TOKEN} ASCII characters, with no spaces. To make one:\n  {_MAKE_TOKEN}"
        )


def _bind(host: str, port: int, token: str | None) -> socket.socket:
    """A socket that holds the port, but refuses connections until the server starts."""
    if not 0 <= port <= 65535:
        raise InputError(f"a port is a number from 0 to 65535, not {port}")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError):
        raise InputError(f"unknown host {host!r}; give an address of this machine, such as 127.0.0.1") from None
    family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first
    _check_token(token, str(address[0]))
    listener = socket.socket(family, kind, protocol)  # asyncio sends without delay only where the protocol is named
    if os.name == "posix":  # a restart need not wait for old connections; on Windows this would share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {host}:{port} ({error.strerror}); give another --port or --host") from None
    return listener


@torch.no_grad()
def _warm_up(model: Model) -> None:
    """Do what only a first run does, so that no client waits for it."""
    if model.network is not None and model.device.type == "cpu":
        compile_kernels()
    model.run(torch.zeros(1, 3, *model.task.spec.preprocessing.fixed_shape or (224, 224)))


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    precision: str = "auto",
    device: str = "auto",
    max_megabytes: float = 50,
    max_megapixels: float = 64,
    queue: int = 64,
    token: str | None = None,
) -> None:
    """Serve `model` over HTTP until SIGTERM or Ctrl-C, then finish the requests in hand and return.

    Any address but loopback needs `token`, which by default is the environment's TRANSOM_TOKEN.
    """
    require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from transom.web.serve.app import create_app
    from transom.web.serve.lifetime import Server
    from transom.web.serve.schema import Limits

    try:
        limits = Limits(max_megabytes=max_megabytes, max_megapixels=max_megapixels, queue=queue)
    except ValidationError as error:
        raise explain_invalid("the limit", error) from None
    token = token or os.environ.get(TOKEN_VARIABLE) or None
    with _bind(host, port, token) as listener:
        loaded = load(model, device=device, precision=precision)
        _warm_up(loaded)
        app = create_app(loaded, Path(model).absolute().name, limits, token)
        Server(app).run_until_stopped(listener)
