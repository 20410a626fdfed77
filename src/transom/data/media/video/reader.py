"""A video file's frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transom.data.media.images import MAX_PIXELS
from transom.data.media.video.display import Display, deinterlaced
from transom.data.media.video.endings import Tail, is_cut_short
from transom.errors import FileError, require_extra

VIDEO_SUFFIXES = frozenset(
    """.mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .asf .flv .ogv .mpg .mpeg .ts .mts .m2ts .mxf .y4m
    .h264 .264 .hevc .h265 .265""".split()  # noqa: SIM905
)
# FFmpeg goes by a file's content, and would follow a playlist to other files or to the network. It gets only
# formats that hold their own frames, and no protocol to open anything with.
WHOLE_FORMATS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegvideo,mpegts,mxf,yuv4mpegpipe,h264,hevc"
_FILE_OPTIONS = {"format_whitelist": WHOLE_FORMATS, "protocol_whitelist": "none"}
USUAL_RATE = Fraction(30)
_JOINABLE = ("mpeg", "mpegts")  # files that can be put end to end, each with a clock of its own
_LONGEST_PAUSE = 10  # seconds between their frames; a longer step is a join, as it is for FFmpeg
_LEAST_STEP = 0.001


def is_video_file(source: str) -> bool:
    return Path(source).suffix.lower() in VIDEO_SUFFIXES


def _but_the_last(packets: Iterator[Any]) -> Iterator[Any]:
    """A transport stream gives no picture's length, so a decoder may take half of one for whole. The flush stays."""
    held = None
    for packet in packets:
        if not packet.size:
            yield packet
            continue
        if held is not None:
            yield held
        held = packet


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float  # since the first frame
    rate: Fraction  # the video's usual frames a second
    stored: Any
    view: Display

    def pixels(self) -> np.ndarray:
        """Upright RGB (H, W, 3)."""
        return self.view.pixels(self.stored)


@dataclass
class _Clock:
    """Times that start at 0 and always rise, from stamps that may be missing, or may start anew at a join."""

    interval: float
    joinable: bool
    last: float | None = None
    offset: float = 0

    def seconds(self, stored: Any) -> float:
        expected = 0.0 if self.last is None else self.last + self.interval
        if stored.time is None:
            self.last = expected
        elif self.last is None or self._is_join(stored.time + self.offset - self.last, stored.key_frame):
            self.last, self.offset = expected, expected - stored.time
        else:
            self.last = max(stored.time + self.offset, self.last + min(_LEAST_STEP, self.interval))
        return self.last

    def _is_join(self, step: float, key_frame: bool) -> bool:
        if self.joinable and abs(step) > _LONGEST_PAUSE + 2 * self.interval:
            return True
        return step <= 0 and key_frame


class Video:
    """A file. Any fault becomes a `FileError`, raised after the frames that came before it."""

    live = False  # frames come whether or not they are read
    lasting = True  # `name` means the same frames in a later run

    def __init__(self, name: str) -> None:
        require_extra("video", "av")
        self.name = name

    def _open(self, stack: ExitStack) -> Any:
        import av

        file = stack.enter_context(Path(self.name).open("rb"))  # noqa: SIM115
        return av.open(file, "r", options=_FILE_OPTIONS)

    def _explain(self, error: Exception, cause: str) -> str:
        if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError):
            return cause
        return f"is damaged or not a video ({cause}); replace or remove it"

    def _packets(self, stream: Any) -> Iterator[Any]:
        return stream.container.demux(stream)

    def _is_cut_short(self, stream: Any) -> bool:
        return is_cut_short(self.name, stream.container.format.name)

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        import av

        try:
            with ExitStack() as stack:
                stream: Any = stack.enter_context(self._open(stack)).streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise FileError(self.name, "holds no video that can be decoded")
                self._check_size(stream.codec_context.width, stream.codec_context.height)
                stream.codec_context.thread_type = "SLICE" if self.live else "AUTO"  # frame threads add delay
                yield stream
        except FileError:
            raise
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).lower()
            raise FileError(self.name, self._explain(error, cause)) from None

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise FileError(self.name, f"has frames of more than {MAX_PIXELS // 10**6} megapixels; scale it down")

    def length(self) -> int | None:
        """The number of frames, where the header gives one."""
        if not self.lasting:
            return None
        with self._stream() as stream:
            return stream.frames or None

    def _stored(self, stream: Any, faults: list[str]) -> Iterator[Any]:
        """All that can be decoded. `faults` gets what is wrong with the rest."""
        import av

        cut, tail, count = self._is_cut_short(stream), Tail(stream), 0
        try:
            packets = self._packets(stream)
            if cut and stream.container.format.name == "mpegts":
                packets = _but_the_last(packets)
            for packet in packets:
                if cut and packet.is_corrupt:
                    continue
                if self.lasting:
                    tail.add(packet)
                try:
                    decoded = packet.decode()
                except av.InvalidDataError:
                    if count and not faults:  # a recording may well start between two key frames
                        faults.append(f"is damaged after frame {count - 1}")
                    continue
                for stored in decoded:
                    if cut and stored.is_corrupt:  # part of its picture is made up
                        continue
                    count += 1
                    stored.pts = stored.best_effort_timestamp
                    yield stored
        except av.FFmpegError:
            if not cut:
                raise
            yield from stream.codec_context.decode(None)
        if cut or tail.ends_in_mid_picture():
            faults.insert(0, f"is cut short after {count} frames")

    def _decoded(self) -> Iterator[Frame]:
        with self._stream() as stream:
            rate, number, end = Fraction(stream.guessed_rate or USUAL_RATE), -1, 0.0
            clock, faults = _Clock(float(1 / rate), self.live or stream.container.format.name in _JOINABLE), list[str]()
            for number, stored in enumerate(deinterlaced(self._stored(stream, faults))):
                if number == 0:
                    view = Display.of(stream, stored)
                self._check_size(view.width(stored), stored.height)
                seconds = clock.seconds(stored)
                yield Frame(number, round(seconds, 6), rate, stored, view)
                end = seconds + 2 / rate
            if number < 0:
                raise FileError(self.name, "holds no frames; replace or remove it")
            # An edit list also hides frames, but then the stated duration is shorter too.
            if number + 1 < stream.frames and end < (stream.duration or 0) * stream.time_base:
                raise FileError(self.name, f"is cut short: it holds {number + 1} of its {stream.frames} frames")
            if faults:
                raise FileError(self.name, f"{faults[0]}; replace it with a whole copy")

    def __iter__(self) -> Iterator[Frame]:
        return self._decoded()

    def pixels_at(self, number: int) -> np.ndarray:
        """One frame again. It decodes all that come before."""
        if self.lasting:
            for frame in self._decoded():
                if frame.number == number:
                    return frame.pixels()
        raise FileError(self.name, f"frame {number} is gone; draw each result as `Model.stream` gives it")
