"""What SOURCE means: images in any form, folders, videos and cameras, in any nesting."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from io import IOBase
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from transom.console import log
from transom.data.listing import walk
from transom.data.media.images import SUFFIXES, PixelSettings, image_from
from transom.data.media.video import VIDEO_SUFFIXES, Video, is_address, is_live, is_video, open_source
from transom.errors import FileError, InputError
from transom.outputs.clips import Clip
from transom.record import without_results

Sieve = Callable[[Path, list[str]], list[str]]  # of the files that were found in a folder, those that are input


@dataclass
class Input:
    """One image. `read` gives it upright, (3, H, W), or raises the `InputError` that says why it cannot."""

    read: Callable[[], Tensor]
    name: str | None = None
    lasting: bool = False  # `name` is a file, and so means the same image in a later run
    moment: dict[str, Any] = field(default_factory=dict)  # a frame's `frame` and `seconds`
    rate: Fraction | None = None  # its video's frames a second
    reread: Callable[[], Tensor] | None = None  # the same as `read`, but slow, and holding no pixels
    clip: Clip | None = None  # its video, or its run of images from one folder
    number: int = 0  # its place there, from 0


def _all_files(folder: Path, files: list[str]) -> list[str]:
    return files


def _by_number(file: str) -> list[Any]:
    """Sorts frame9 before frame10, and keeps each folder's files together."""
    folder, name = os.path.split(file)
    return [folder, *(int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name)))]


def _in_folder(folder: str | Path, sieve: Sieve, as_frames: bool) -> list[Any]:
    """Its images, or else its videos. What transom wrote there is not input."""
    found = without_results(walk(folder, SUFFIXES | VIDEO_SUFFIXES), os.fspath(folder))
    files = sieve(Path(folder), found)
    images = [file for file in files if not is_video(file)]
    if images and len(images) < len(files):
        log.warning("warning: %s: videos left out: %d; name them to read them", folder, len(files) - len(images))
    if as_frames:
        images.sort(key=_by_number)
    return images or files or [FileError(folder, "holds no images")]


def _is_one(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim != 4
    return isinstance(value, str | bytes | bytearray | IOBase | Image.Image) or not isinstance(value, Iterable)


def _flattened(images: Any, sieve: Sieve, as_frames: bool = False) -> Iterator[Any]:
    """Open folders and lists. Any other iterable is left whole, to be read only as far as it is needed."""
    if isinstance(images, str | Path) and os.path.isdir(images):  # noqa: PTH112 - pathlib raises on overlong names
        yield from _in_folder(images, sieve, as_frames)
    elif isinstance(images, list | tuple | set | np.ndarray | Tensor) and not _is_one(images):
        for each in images:
            yield from _flattened(each, sieve, as_frames)
    else:
        yield images


def list_images(images: Any) -> list[Any]:
    """One image or any nesting of them -> a flat list, with folders opened."""
    parts = _flattened(images, _all_files)
    return [image for part in parts for image in ([part] if _is_one(part) else list_images(list(part)))]


def _raise(error: InputError) -> Tensor:
    raise error


def _read_later(pixels: Callable[[], np.ndarray], settings: PixelSettings) -> Tensor:
    return image_from(pixels(), settings)


def _frames(source: str, settings: PixelSettings, every: int) -> Iterator[Input]:
    try:
        video, due = open_source(source), 0
        clip = Clip(video.name, Path(source).stem if video.lasting else "camera")
        for frame in video:
            if frame.number < due:
                continue
            due = frame.number + every
            yield Input(
                partial(_read_later, frame.pixels, settings),
                video.name,
                lasting=video.lasting,
                moment={"frame": frame.number, "seconds": frame.seconds},
                rate=frame.rate,
                reread=partial(_read_later, partial(video.pixels_at, frame.number), settings),
                clip=clip,
                number=frame.number,
            )
    except InputError as error:
        yield Input(partial(_raise, error))


def _is_video(part: Any) -> bool:
    return isinstance(part, str | Path) and is_video(str(part))


def _run_of(part: Any) -> object:
    """Equal for neighbours that are frames of one clip: images from one folder, or from memory."""
    if _is_video(part) or isinstance(part, InputError):
        return object()
    return os.path.dirname(part) if isinstance(part, str | Path) else None  # noqa: PTH120 - pathlib is slower


def _length(run: list[Any]) -> int | None:
    if _is_video(run[0]):
        with suppress(InputError):  # it is reported in its turn
            return None if is_live(str(run[0])) else Video(str(run[0])).length()
    return len(run) if all(map(_is_one, run)) else None


class Inputs:
    """The images that `sources` hold, in order. `total` is their number, where that can be known without reading.

    Only one in `every` is taken of each video's frames and of each folder's images. With that or `as_frames`, a
    folder's images are in the order of the numbers in their names.
    """

    def __init__(self, *sources: Any, sieve: Sieve = _all_files, every: int = 1, as_frames: bool = False) -> None:
        if not isinstance(every, int | np.integer) or every < 1:
            raise InputError(f"--every takes a whole number from 1 up, not {every}")
        self.every = every
        self._flattened = partial(_flattened, sieve=sieve, as_frames=as_frames or every > 1)
        self._parts = list(self._flattened([str(each) if type(each) is int else each for each in sources]))
        lengths = [_length(list(run)) for _, run in groupby(self._parts, _run_of)]
        self.total = None if None in lengths else sum(-(-length // every) for length in filter(None, lengths))
        names = [str(part) for part in self._parts if isinstance(part, str | Path)]
        self.named = [name for name in names if not is_address(name)]
        self.may_hold_frames = self.total is None or any(map(is_video, names))
        self.live = any(map(is_live, names))

    def each(self, settings: PixelSettings) -> Iterator[Input]:
        parts = (each for part in self._parts for each in self._opened(part, borrowed=False))
        for folder, run in groupby(parts, lambda each: _run_of(each[0])):
            if isinstance(folder, str):
                clip = Clip(folder or ".", Path(folder).absolute().name or "images")
            else:
                clip = Clip("images", "images")
            for number, (part, borrowed) in islice(enumerate(run), 0, None, self.every):
                if isinstance(part, InputError):
                    yield Input(partial(_raise, part))
                elif _is_video(part):
                    yield from _frames(str(part), settings, self.every)
                else:
                    image = _still(part, settings, borrowed)
                    image.clip, image.number = clip, number
                    yield image

    def _opened(self, part: Any, borrowed: bool) -> Iterator[tuple[Any, bool]]:
        """A `borrowed` image comes from an iterator, which may overwrite it to make the next."""
        if _is_one(part):
            yield part, borrowed
            return
        for each in part:
            for inner in self._flattened(each):
                yield from self._opened(inner, borrowed=True)


def _still(image: Any, settings: PixelSettings, borrowed: bool) -> Input:
    if isinstance(image, str | Path):
        return Input(partial(image_from, image, settings), str(image), lasting=True)
    try:
        if isinstance(image, Image.Image):
            image.load()  # here, since two threads must not decode one open file
        if borrowed and not isinstance(image, bytes):
            return Input(image_from(image, settings).detach)
    except InputError as error:
        return Input(partial(_raise, error))
    except OSError as error:
        return Input(partial(_raise, FileError(getattr(image, "filename", "image"), f"is damaged ({error})")))
    return Input(partial(image_from, image, settings))
