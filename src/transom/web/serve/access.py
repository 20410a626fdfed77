"""Who may use the server."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_NEED_NO_TOKEN = ("/", "/health")  # neither says anything of the model


class AccessGuard:
    """With a token, whoever holds it. Without one, this machine's programs, but not web pages in its browser."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            refusal = _refuse_strangers(headers) if self.token is None else _refuse_keyless(scope, headers, self.token)
        await (refusal or self.app)(scope, receive, send)


def _refuse_strangers(headers: Headers) -> JSONResponse | None:
    """A site can point its own name at 127.0.0.1, which Host shows, or post a form here, which Origin shows."""
    host = headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return JSONResponse({"detail": "without a token, the Host header must be localhost or a loopback address"}, 400)
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return JSONResponse({"detail": "pages from other sites may not use this server"}, 403)
    return None


def _refuse_keyless(scope: Scope, headers: Headers, token: str) -> JSONResponse | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    has_token = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    if has_token or scope["path"] in _NEED_NO_TOKEN:
        return None
    detail = "this server needs its token, in the header 'Authorization: Bearer TOKEN'"
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
