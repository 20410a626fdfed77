"""Limits on the size, pace and number of request bodies, applied as they arrive."""

import asyncio
import time
from contextlib import suppress

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PATIENCE_SECONDS = 15.0  # how long an upload may stall, or how far it may fall behind the slowest pace
SLOWEST_BYTES_A_SECOND = 10_000
MOST_UPLOADS = 512
_LINGER_SECONDS = 5


def busy(reason: str) -> HTTPException:
    return HTTPException(503, f"the server is busy: {reason}; try again shortly", {"Retry-After": "1"})


class UploadGuard:
    def __init__(self, app: ASGIApp, max_megabytes: float) -> None:
        self.app, self.max_megabytes = app, max_megabytes
        self.arriving: set[_Upload] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        upload = _Upload(self, Headers(scope=scope), receive, send)
        try:
            await self.app(scope, upload.receive, upload.send)
        finally:
            self.arriving.discard(upload)


class _Upload:
    """One request's `receive` and `send`. A refusal is raised to whatever reads the body, and FastAPI answers it."""

    def __init__(self, guard: UploadGuard, headers: Headers, receive: Receive, send: Send) -> None:
        self._guard, self._receive, self._send = guard, receive, send
        self._declared, self._received = int(headers.get("content-length", 0)), 0
        self._unfinished = self._declared > 0 or "transfer-encoding" in headers
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    async def receive(self) -> Message:
        if not self._unfinished:
            return await self._receive()
        self._check_size(self._declared)
        arriving = self._guard.arriving
        if self not in arriving and len(arriving) >= MOST_UPLOADS:
            raise busy(f"{MOST_UPLOADS} uploads are arriving")
        arriving.add(self)
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                message = await self._next_part()
        except TimeoutError:
            raise HTTPException(408, "the upload stalled or was too slow; send it again") from None
        size = len(message.get("body", b""))
        self._received += size
        self._check_size(self._received)
        self._deadline = min(self._deadline + size / SLOWEST_BYTES_A_SECOND, time.monotonic() + PATIENCE_SECONDS)
        if not self._unfinished:
            arriving.discard(self)
        return message

    async def send(self, message: Message) -> None:
        """Closing on a client that is still sending would lose it the answer, so its rest is discarded for a while."""
        if not self._unfinished or message.get("more_body"):
            await self._send(message)
        elif message["type"] == "http.response.start":
            await self._send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
        else:
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while self._unfinished:
                        await self._next_part()
            await self._send({"type": "http.response.body"})

    async def _next_part(self) -> Message:
        message = await self._receive()
        self._unfinished = message.get("more_body", False)
        return message

    def _check_size(self, size: int) -> None:
        if size > self._guard.max_megabytes * 1e6:
            raise HTTPException(
                413, f"the upload is larger than this server's limit of {self._guard.max_megabytes:g} MB"
            )
