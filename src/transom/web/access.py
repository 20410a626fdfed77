"""Who may use the server."""

import hmac
import re
from collections.abc import Collection, Iterable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from transom.errors import InputError

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_ORIGIN = re.compile(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?")
_NEEDS_NO_TOKEN = re.compile(r"/(health|pages/.*)?")  # none of these says anything of the model or the images


def checked_origins(given: str | Iterable[str]) -> list[str]:
    """Origins as a browser writes them: in lower case, with no path and no default port."""
    origins = []
    for text in [given] if isinstance(given, str) else given:
        origin = text.strip().lower().removesuffix("/")
        if not _ORIGIN.fullmatch(origin):
            raise InputError(f"--allow-origin takes a scheme and a host, such as http://localhost:3000, not {text!r}")
        origins.append(origin.removesuffix(":443" if origin.startswith("https") else ":80"))
    return origins


class AccessGuard:
    """With a token, whoever holds it. Without one, this machine's programs, and only the web pages of `origins`."""

    def __init__(self, app: ASGIApp, token: str | None, origins: Collection[str]) -> None:
        self.app, self.token, self.origins = app, token, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if self.token is None:
                refusal = _refuse_strangers(headers, self.origins)
            else:
                refusal = _refuse_keyless(scope, headers, self.token)
        await (refusal or self.app)(scope, receive, send)


def _refuse_strangers(headers: Headers, origins: Collection[str]) -> JSONResponse | None:
    """A site can point its own name at 127.0.0.1, which Host shows, or post a form here, which Origin shows."""
    host = headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return JSONResponse({"detail": "without a token, the Host header must be localhost or a loopback address"}, 400)
    if headers.get("origin", f"http://{host}") not in (f"http://{host}", *origins):
        return JSONResponse({"detail": "pages from other sites may not use this server"}, 403)
    return None


def _refuse_keyless(scope: Scope, headers: Headers, token: str) -> JSONResponse | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    has_token = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    if has_token or _NEEDS_NO_TOKEN.fullmatch(scope["path"]):
        return None
    detail = "this server needs its token, in the header 'Authorization: Bearer TOKEN'"
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
