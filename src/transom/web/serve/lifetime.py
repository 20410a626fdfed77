"""Starting and stopping uvicorn."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from transom.console import log


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        # No access log: it would hold whatever a client puts in a URL.
        super().__init__(
            uvicorn.Config(app, lifespan="on", ws="none", log_level="warning", access_log=False, server_header=False)
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            address, port = listener.getsockname()[:2]
            log.info("Serving at http://%s:%d (Ctrl-C stops it)", f"[{address}]" if ":" in address else address, port)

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
