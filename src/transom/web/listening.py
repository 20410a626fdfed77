"""The address that a server listens on, and the token that any but loopback needs."""

import ipaddress
import os
import socket

from transom.errors import InputError

TOKEN_VARIABLE = "TRANSOM_TOKEN"
_SHORTEST_TOKEN = 16
_MAKE_TOKEN = f'export {TOKEN_VARIABLE}=$(python -c "import secrets; print(secrets.token_urlsafe())")'


def token_from(given: str | None) -> str | None:
    return given or os.environ.get(TOKEN_VARIABLE) or None


def _check_token(token: str | None, address: str) -> None:
    if token is None:
        if not ipaddress.ip_address(address).is_loopback:
            raise InputError(f"other machines can reach {address}, so it needs a token. To make one:\n  {_MAKE_TOKEN}")
    elif len(token) < _SHORTEST_TOKEN or not all("!" <= letter <= "~" for letter in token):
        raise InputError(
            f"a token needs at least {_SHORTEST_TOKEN} ASCII characters, with no spaces. To make one:\n  {_MAKE_TOKEN}"
        )


def bind(host: str, port: int, token: str | None) -> socket.socket:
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
