"""A video's frames as samples. A codec gives frames only in order, so they are decoded once into the cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from transom.console import progress
from transom.data.dataset import Sample
from transom.data.media.cache import cache_root, trim, unpacked
from transom.data.media.images import encoded
from transom.data.media.video import Video

MOST_BYTES = 8 << 30  # for the frames of one data set; the whole cache may hold twice that
_BYTES_A_PIXEL = 0.5  # more than most frames take at `_QUALITY`
_QUALITY = 95


def _folder() -> Path:
    return cache_root() / "frames"


def _jpegs(video: str, numbers: Sequence[int]) -> Iterator[bytes]:
    wanted = set(numbers)
    with progress("decoding frames", len(numbers)) as advance:
        for frame in Video(video):
            if frame.number in wanted:
                advance()
                yield encoded(Image.fromarray(frame.pixels()), "JPEG", quality=_QUALITY, subsampling=0)
            if frame.number == numbers[-1]:
                return


def frames_that_fit(video: str, videos: int) -> int:
    """How many of its frames the cache has room for, where it is one of so many `videos`."""
    height, width, _ = Video(video).pixels_at(0).shape
    return max(1, int(MOST_BYTES / videos / (height * width * _BYTES_A_PIXEL)))


def frame_samples(video: str, numbers: Sequence[int]) -> list[Sample]:
    """The frames of these rising `numbers`, counted from 0, as far as the video goes."""
    flat, spans = unpacked(_folder(), video, lambda: _jpegs(video, numbers), list(numbers))
    return [
        Sample(flat, span=span, title=f"{video}#{number + 1}", group=video, frame=number)
        for number, span in zip(numbers, spans, strict=False)
    ]


def trim_frames(in_use: Sequence[Sample]) -> None:
    trim(_folder(), 2 * MOST_BYTES, {sample.file for sample in in_use})
