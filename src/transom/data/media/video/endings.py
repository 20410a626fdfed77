"""Whether a video file ends before its container says that it does. FFmpeg takes most such ends for normal ones."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

_TS_SYNC, _TS_PACKET, _TS_STRIDES = 0x47, 188, (188, 192, 204)
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = 0x18538067, 0x1F43B675
_UNSIZED = ("mpegts", "mpeg", "h264", "hevc")
_LONGEST_TAIL = 300  # packets from one key frame on
_MOST_PARTS = 1_000_000  # a file of more is left to the decoder


def _read(file: IO[bytes], start: int, length: int) -> bytes:
    file.seek(max(0, start))
    return file.read(length)


def _mp4(file: IO[bytes], size: int) -> bool:
    """Phones append data of their own, so only a box of the video itself counts."""
    start = 0
    for _ in range(_MOST_PARTS):
        head = _read(file, start, 16)
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8:
            break
        start += length
        if start >= size:
            return head[4:8] == b"moof" or (start > size and head[4:8] in (b"mdat", b"moov"))
    return False


def _matroska(file: IO[bytes], size: int) -> bool:
    """A file that was written as a stream gives no size for its segment, and perhaps none for its clusters."""
    start = 0
    for _ in range(_MOST_PARTS):
        if start >= size:
            break
        head = _read(file, start, 16).ljust(16, b"\x80")
        id_end = 9 - head[0].bit_length()
        width = 9 - head[id_end].bit_length()
        if id_end > 4 or width > 8:
            break
        kind, unknown = int.from_bytes(head[:id_end]), (1 << 7 * width) - 1
        length = int.from_bytes(head[id_end : id_end + width]) & unknown
        start += id_end + width
        if length == unknown and kind in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            continue
        start += length
        if kind == _MATROSKA_SEGMENT:
            break
    return start > size


def _flv(file: IO[bytes], size: int) -> bool:
    """Each tag is followed by its own length."""
    length = int.from_bytes(_read(file, size - 4, 4))
    return length > size or int.from_bytes(_read(file, size - 3 - length, 3)) + 11 != length


def _asf(file: IO[bytes], size: int) -> bool:
    start = min(size, int.from_bytes(_read(file, 16, 8), "little"))
    head = _read(file, start, 24)
    return head[:16] == _ASF_DATA and start + int.from_bytes(head[16:], "little") > size


def _avi(file: IO[bytes], size: int) -> bool:
    stated = int.from_bytes(_read(file, 4, 4), "little")
    return size < stated < 0xFFFFFFFF  # the last means unknown


def _transport_stream(file: IO[bytes], size: int) -> bool:
    """Its packets have one length, and each starts with the same byte."""
    for stride in _TS_STRIDES:
        last = size - (204 if stride == 204 else _TS_PACKET)  # M2TS puts its 4 more bytes first
        if all(_read(file, last - back * stride, 1)[0] == _TS_SYNC for back in range(3)):
            return False
    return True


_CHECKS: dict[str, Callable[[IO[bytes], int], bool]] = {
    "mov": _mp4,
    "matroska": _matroska,
    "flv": _flv,
    "asf": _asf,
    "avi": _avi,
    "mpegts": _transport_stream,
}


def is_cut_short(path: str, container: str) -> bool:
    """`container` is FFmpeg's name for the format."""
    check = _CHECKS.get(container.partition(",")[0])
    if check is None or not os.path.isfile(path):  # noqa: PTH113 - a pipe can be read only once
        return False
    with open(path, "rb") as file:  # noqa: PTH123
        return check(file, file.seek(0, os.SEEK_END))


class Tail:
    """The last packets of a stream that states no sizes, where only a half of a picture can show a cut."""

    def __init__(self, stream: Any) -> None:
        self._context, self._wanted = stream.codec_context, stream.container.format.name in _UNSIZED
        self._earlier: list[Any] = []  # pictures just after a key frame may refer to those before it
        self._latest: list[Any] = []

    def add(self, packet: Any) -> None:
        if packet.is_keyframe:
            self._earlier, self._latest = self._latest, []
        if self._wanted and packet.size and len(self._latest) < _LONGEST_TAIL:
            self._latest.append(packet)

    def ends_in_mid_picture(self) -> bool:
        """A decoder hides the damage unless it is told to be strict, so they are decoded again."""
        import av

        if not 0 < len(self._latest) < _LONGEST_TAIL:
            return False
        decoder: Any = av.CodecContext.create(self._context.name, "r")
        decoder.extradata, decoder.thread_count = self._context.extradata, 1
        decoder.options = {"err_detect": "explode+careful+bitstream+buffer"}
        *before, last = [*self._earlier, *self._latest]
        for packet in before:
            with suppress(av.FFmpegError):
                decoder.decode(packet)
        try:
            decoder.decode(last)
        except av.InvalidDataError:
            return True
        return False
