"""What SOURCE means: images in any form, folders, videos and cameras, in any nesting."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from io import IOBase
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from transom.console import log
from transom.data.listing import walk
from transom.data.media.images import SUFFIXES, PixelSettings, image_from
from transom.data.media.video import VIDEO_SUFFIXES, Video, is_camera, is_video
from transom.errors import FileError, InputError

_RECORDS = {".overlay.jpg": ".prediction.json", ".mask.png": ".prediction.json", ".overlay.mp4": ".prediction.jsonl"}

IsOutput = Callable[[Path, str], bool]  # whether a file that was found in a folder is this very run's output


@dataclass
class Input:
    """One image. `read` gives it upright, (3, H, W), or raises the `InputError` that says why it cannot."""

    read: Callable[[], Tensor]
    name: str | None = None
    lasting: bool = False  # `name` is a file, and so means the same image in a later run
    moment: dict[str, Any] = field(default_factory=dict)  # a frame's `frame` and `seconds`
    rate: Fraction | None = None  # its video's frames a second
    reread: Callable[[], Tensor] | None = None  # the same as `read`, but slow, and holding no pixels


def _never(folder: Path, file: str) -> bool:
    return False


def _is_drawn_result(file: str) -> bool:
    return any(
        file.endswith(ending) and os.path.lexists(file.removesuffix(ending) + record)
        for ending, record in _RECORDS.items()
    )


def _in_folder(folder: str | Path, is_output: IsOutput) -> list[Any]:
    """Its images, or else its videos. What `predict` wrote there is not input."""
    found = walk(folder, SUFFIXES | VIDEO_SUFFIXES)
    files = [file for file in found if not (_is_drawn_result(file) or is_output(Path(folder), file))]
    images = [file for file in files if not is_video(file)]
    if images and len(images) < len(files):
        log.warning("warning: %s: videos left out: %d; name them to read them", folder, len(files) - len(images))
    return images or files or [FileError(folder, "holds no images")]


def _is_one(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim != 4
    return isinstance(value, str | bytes | bytearray | IOBase | Image.Image) or not isinstance(value, Iterable)


def _flattened(images: Any, is_output: IsOutput) -> Iterator[Any]:
    """Open folders and lists. Any other iterable is left whole, to be read only as far as it is needed."""
    if isinstance(images, str | Path) and os.path.isdir(images):  # noqa: PTH112 - pathlib raises on overlong names
        yield from _in_folder(images, is_output)
    elif isinstance(images, list | tuple | set | np.ndarray | Tensor) and not _is_one(images):
        for each in images:
            yield from _flattened(each, is_output)
    else:
        yield images


def list_images(images: Any) -> list[Any]:
    """One image or any nesting of them -> a flat list, with folders opened."""
    parts = _flattened(images, _never)
    return [image for part in parts for image in ([part] if _is_one(part) else list_images(list(part)))]


def _raise(error: InputError) -> Tensor:
    raise error


def _read_later(pixels: Callable[[], np.ndarray], settings: PixelSettings) -> Tensor:
    return image_from(pixels(), settings)


def _frames(source: str, settings: PixelSettings) -> Iterator[Input]:
    try:
        for frame in (video := Video(source)):
            yield Input(
                partial(_read_later, frame.pixels, settings),
                source,
                lasting=not video.live,
                moment={"frame": frame.number, "seconds": frame.seconds},
                rate=frame.rate,
                reread=partial(_read_later, partial(video.pixels_at, frame.number), settings),
            )
    except InputError as error:
        yield Input(partial(_raise, error))


def _length(part: Any) -> int | None:
    if isinstance(part, str | Path) and is_video(str(part)):
        with suppress(InputError):  # it is reported in its turn
            return Video(str(part)).length()
    return 1 if _is_one(part) else None


class Inputs:
    """The images that `sources` hold, in order. `total` is their number, where that can be known without reading."""

    def __init__(self, *sources: Any, is_output: IsOutput = _never) -> None:
        self._is_output = is_output
        self._parts = list(_flattened([str(each) if type(each) is int else each for each in sources], is_output))
        lengths = [_length(part) for part in self._parts]
        self.total = None if None in lengths else sum(filter(None, lengths))
        self.named = [str(part) for part in self._parts if isinstance(part, str | Path)]
        self.may_hold_frames = self.total is None or any(map(is_video, self.named))
        self.live = any(map(is_camera, self.named))

    def each(self, settings: PixelSettings) -> Iterator[Input]:
        for part in self._parts:
            yield from self._expand(part, settings, borrowed=False)

    def _expand(self, part: Any, settings: PixelSettings, borrowed: bool) -> Iterator[Input]:
        """A `borrowed` image comes from an iterator, which may overwrite it to make the next."""
        if isinstance(part, InputError):
            yield Input(partial(_raise, part))
        elif isinstance(part, str | Path) and is_video(str(part)):
            yield from _frames(str(part), settings)
        elif isinstance(part, str | Path):
            yield Input(partial(image_from, part, settings), str(part), lasting=True)
        elif _is_one(part):
            yield _in_memory(part, settings, borrowed)
        else:
            for each in part:
                for inner in _flattened(each, self._is_output):
                    yield from self._expand(inner, settings, borrowed=True)


def _in_memory(image: Any, settings: PixelSettings, borrowed: bool) -> Input:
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
