"""An MP4 file of drawn frames, each at its own time."""

from fractions import Fraction
from typing import IO, Any

import numpy as np
from PIL import Image

from transom.data.media.video.display import CONVERTING_THREADS
from transom.errors import InputError

_TICK = Fraction(1, 90_000)
_BT601 = 6  # FFmpeg's number for the matrix with which it converts from RGB


def video_frame(picture: Image.Image) -> Any:
    """Players want 4:2:0 colour, which needs even sides."""
    import av

    pixels = np.pad(np.asarray(picture), ((0, picture.height % 2), (0, picture.width % 2), (0, 0)), "edge")
    return av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format="yuv420p", threads=CONVERTING_THREADS)


class Recording:
    def __init__(self, file: IO[bytes], first: Any, rate: Fraction | None) -> None:
        import av

        self.container, self.last_tick = av.open(file, "w", "mp4"), -1
        self.stream = self.container.add_stream("h264", rate, {"preset": "veryfast", "tune": "zerolatency"})
        context = self.stream.codec_context
        context.width, context.height, context.time_base, context.colorspace = first.width, first.height, _TICK, _BT601
        try:
            self.container.start_encoding()
        except av.FFmpegError:
            raise InputError(f"H.264 cannot hold frames of {first.width}x{first.height}") from None

    def add(self, frame: Any, seconds: float) -> None:
        self.last_tick = max(self.last_tick + 1, round(seconds / _TICK))
        frame.pts, frame.time_base = self.last_tick, _TICK
        self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
