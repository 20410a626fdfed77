"""Frames of a video file or a camera, through PyAV: upright, with their times, one at a time."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transom.data.media.images import MAX_PIXELS
from transom.errors import FileError, require_extra

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .flv .ogv .mpg .mpeg .ts .mts .m2ts .mxf .y4m".split()  # noqa: SIM905
)
# FFmpeg goes by a file's content, and would follow a playlist to other files or to the network. It gets only
# containers that hold their own frames, and no protocol to open anything with.
_FILE_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegvideo,mpegts,mxf,yuv4mpegpipe",
    "protocol_whitelist": "none",
}
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]+)|camera:(.+)")
_USUAL_RATE = Fraction(30)
# PyAV keeps a converter for each thread. A forked child frees them, and would wait for ever on their own threads.
CONVERTING_THREADS = 1


def is_camera(source: str) -> bool:
    """A number such as 0, a device such as /dev/video0, or camera:NAME. A file or folder of that name comes first."""
    return bool(_CAMERA.fullmatch(source)) and not (Path(source).is_file() or Path(source).is_dir())


def is_video(source: str) -> bool:
    return Path(source).suffix.lower() in VIDEO_SUFFIXES or is_camera(source)


def _camera_device(source: str) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's name for the device, its driver on this system, and that driver's options."""
    found = _CAMERA.fullmatch(source)
    assert found
    name = found[1] or found[2]
    if sys.platform == "darwin":
        return name, "avfoundation", {"framerate": "30"}  # its default of 29.97 suits few cameras
    if sys.platform == "win32":
        return (name, "vfwcap", {}) if name.isdecimal() else (f"video={name}", "dshow", {})
    return f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {}


class _View(NamedTuple):
    """How a player shows the stored pixels."""

    stretch: float  # a pixel's width over its height
    swap_axes: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, stream: Any, frame: Any) -> "_View":
        stretch = float(stream.sample_aspect_ratio or 1)
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls(stretch)
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swap = abs(b) > abs(a)  # a stored (x, y) is shown at (a x + c y, b x + d y)
        return cls(stretch, swap, -1 if (b if swap else d) < 0 else 1, -1 if (c if swap else a) < 0 else 1)

    def width(self, frame: Any) -> int:
        return max(1, round(frame.width * self.stretch))


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float  # since the first frame
    rate: Fraction  # the video's usual frames a second
    stored: Any
    view: _View

    def pixels(self) -> np.ndarray:
        """Upright RGB (H, W, 3)."""
        size = {"width": self.view.width(self.stored), "height": self.stored.height}
        rgb = self.stored.to_ndarray(**size, format="rgb24", threads=CONVERTING_THREADS)
        return (rgb.swapaxes(0, 1) if self.view.swap_axes else rgb)[:: self.view.row_step, :: self.view.column_step]


class Video:
    """A file or a camera. Any fault becomes a `FileError`, raised after the frames that came before it."""

    def __init__(self, source: str) -> None:
        require_extra("video", "av")
        self.source, self.live = source, is_camera(source)

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        import av

        try:
            with ExitStack() as stack:
                if self.live:
                    device, driver, options = _camera_device(self.source)
                    container = av.open(device, "r", driver, options)
                else:
                    file = stack.enter_context(Path(self.source).open("rb"))
                    container = av.open(file, "r", options=_FILE_OPTIONS, metadata_errors="replace")
                stream: Any = stack.enter_context(container).streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise FileError(self.source, "holds no video that can be decoded")
                self._check_size(stream.codec_context.width, stream.codec_context.height)
                stream.thread_type = "SLICE" if self.live else "AUTO"  # threads over frames would add delay
                yield stream
        except FileError:
            raise
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).lower()
            if self.live:
                raise FileError(self.source, f"is not a file, nor a camera that can be read ({cause})") from None
            if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError):
                raise FileError(self.source, cause) from None
            raise FileError(self.source, f"is damaged or not a video ({cause}); replace or remove it") from None

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise FileError(self.source, f"has frames of more than {MAX_PIXELS // 10**6} megapixels; scale it down")

    def length(self) -> int | None:
        """The number of frames, where the header gives one."""
        if self.live:
            return None
        with self._stream() as stream:
            return stream.frames or None

    def _decoded(self) -> Iterator[Frame]:
        with self._stream() as stream:
            rate, number, end = Fraction(stream.guessed_rate or _USUAL_RATE), -1, 0.0
            for number, stored in enumerate(stream.container.decode(stream)):
                if number == 0:
                    view, start = _View.of(stream, stored), stored.time
                self._check_size(view.width(stored), stored.height)
                seconds = float(number / rate) if None in (start, stored.time) else stored.time - start
                yield Frame(number, round(seconds, 6), rate, stored, view)
                end = seconds + 2 / rate
            if number < 0:
                raise FileError(self.source, "holds no frames; replace or remove it")
            # An edit list also hides frames, but then the stated duration is shorter too.
            if number + 1 < stream.frames and end < (stream.duration or 0) * stream.time_base:
                raise FileError(self.source, f"is cut short: it holds {number + 1} of its {stream.frames} frames")

    def __iter__(self) -> Iterator[Frame]:
        """A camera's frames that came while the caller was busy are passed over, so that results never lag."""
        due = -np.inf
        for frame in self._decoded():
            if frame.seconds >= due:
                left = time.monotonic()
                yield frame
                if self.live:
                    due = frame.seconds + time.monotonic() - left

    def pixels_at(self, number: int) -> np.ndarray:
        """One frame again. It decodes all that come before."""
        if not self.live:
            for frame in self._decoded():
                if frame.number == number:
                    return frame.pixels()
        raise FileError(self.source, f"frame {number} is gone; draw each result as `Model.stream` gives it")
