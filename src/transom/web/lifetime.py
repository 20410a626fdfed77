"""Starting and stopping uvicorn."""

import asyncio
import signal
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from transom.console import log

HEADER_SECONDS = 15.0


class _Connection(H11Protocol):
    """Closed where a request's header does not arrive whole in time. uvicorn would wait for it for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_header()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._expect_header()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _expect_header(self) -> None:
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        # No access log: it would hold whatever a client puts in a URL.
        quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "server_header": False}
        super().__init__(uvicorn.Config(app, http=_Connection, lifespan="on", ws="none", **quiet))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            address, port = listener.getsockname()[:2]
            log.info("Serving at http://%s:%d (Ctrl-C stops it)", f"[{address}]" if ":" in address else address, port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """After a second Ctrl-C, each request is dropped as if its client had left, which stops its work."""
        await super().shutdown(sockets)
        if self.force_exit:
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            if self.server_state.tasks:
                await asyncio.wait(self.server_state.tasks, timeout=5)
            await self.lifespan.shutdown()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A stop that was asked for is no failure, so the signal is not raised again afterwards, as uvicorn would."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    def run_until_stopped(self, listener: socket.socket) -> None:
        """The event loop gets a thread of its own, because a notebook's main thread already runs one."""
        with self.capture_signals(), ThreadPoolExecutor(1) as thread:
            running = thread.submit(self.run, [listener])
            while not running.done():
                wait([running], timeout=0.2)  # on Windows, Ctrl-C does not interrupt a wait
            running.result()
