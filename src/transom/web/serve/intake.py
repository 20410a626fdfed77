"""An upload's way to the model: a place in the queue, a look at its header, and the wait for its turn."""

import asyncio
from concurrent.futures import Future
from pathlib import PurePath
from typing import Any

from fastapi import HTTPException, Request, UploadFile

from transom.data.media.images import ImageTooLarge, image_shape
from transom.data.media.video import VIDEO_SUFFIXES
from transom.errors import FileError, InputError
from transom.web.serve.batching import Batcher
from transom.web.serve.jobs import ModelWork
from transom.web.serve.schema import Limits
from transom.web.uploads import busy

_LEAST_SIDE = 32  # the network pads a thinner image to this, and takes as long
_CLIENT_LEFT = 499  # nobody reads it


class Intake:
    def __init__(self, batcher: Batcher, limits: Limits) -> None:
        self.batcher, self.limits = batcher, limits
        self.in_hand = 0

    async def answer(self, request: Request, image: UploadFile, job: ModelWork) -> dict[str, Any]:
        if len((await request.form()).multi_items()) > 1:
            raise HTTPException(422, "send one file, as the field 'image', and put options in the URL: ?threshold=0.5")
        if self.in_hand >= self.limits.queue:
            raise busy(f"its queue of {self.limits.queue} is full")
        name = image.filename or "image"
        self.in_hand += 1
        try:
            content, shape = await asyncio.to_thread(self._read, image, name)
            if job.takes_long(shape):
                work = self.batcher.submit_long(lambda pause: job.alone(content, pause))
            else:
                work = self.batcher.submit(job, content)
            outcome = await _unless_client_leaves(request, work)
        finally:
            self.in_hand -= 1
        if isinstance(outcome, InputError):
            raise _refusal(outcome, name)
        return outcome

    def _read(self, image: UploadFile, name: str) -> tuple[bytes, tuple[int, int]]:
        content = image.file.read()
        try:
            height, width = image_shape(content, name)
        except InputError as error:
            if PurePath(name).suffix.lower() in VIDEO_SUFFIXES or (image.content_type or "").startswith("video/"):
                mend = "send its frames one at a time, or give the video to `transom predict`"
                raise HTTPException(422, f"{name}: is a video, and this server takes images; {mend}") from None
            raise _refusal(error, name) from None
        if max(height, _LEAST_SIDE) * max(width, _LEAST_SIDE) > self.limits.max_megapixels * 1e6:
            limit = f"this server's limit of {self.limits.max_megapixels:g} megapixels"
            raise HTTPException(413, f"{name}: is {width}x{height}, past {limit}; scale it down")
        return content, (height, width)


async def _unless_client_leaves(request: Request, work: Future[Any]) -> Any:
    """A client that has given up should not keep its place, or the model's time."""
    outcome = asyncio.wrap_future(work)
    left = asyncio.ensure_future(request.receive())  # the body has been read, so only a disconnection can come
    await asyncio.wait([outcome, left], return_when=asyncio.FIRST_COMPLETED)
    left.cancel()
    if outcome.cancel():
        raise HTTPException(_CLIENT_LEFT, "the client closed the connection")
    return outcome.result()


def _refusal(error: InputError, name: str) -> HTTPException:
    detail = f"{name}: {error.cause}" if isinstance(error, FileError) else str(error)
    return HTTPException(413 if isinstance(error, ImageTooLarge) else 422, detail)
