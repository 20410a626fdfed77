"""The unlabelled photos. Each is opened only when its turn comes, so a large folder starts as fast as a small one."""

import os
import random
import threading
from collections import deque
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from transom.console import log
from transom.data.dataset import Sample
from transom.data.listing import suffix_of, text_name, walk
from transom.data.media.colours import levels_for, to_unit_range, value_range
from transom.data.media.images import SUFFIXES, decode, encoded, header_of, image_shape, open_image
from transom.data.media.video import VIDEO_SUFFIXES, Video
from transom.errors import FileError, InputError
from transom.web.label.offering.frames import varied_frames
from transom.web.label.saving.labels import Photo, digest

HELD_OUT_SHARE = 0.2
_ALWAYS_TRAIN = 2  # the first photos, so that even the smallest folder teaches something
MOST_FRAMES = 1000  # of all videos together
_FRAMES_A_VIDEO = (10, 300)
_FEW_VIDEOS = 10  # with fewer, the end of each is held out, and not whole videos


def list_photos(source: Path) -> list[str]:
    if not source.exists():
        raise FileError(source, "no such file or folder")
    found = list(walk(source, SUFFIXES | VIDEO_SUFFIXES)) if source.is_dir() else [str(source)]
    return [file for file in found if suffix_of(file) in SUFFIXES | VIDEO_SUFFIXES]


class PhotoFolder:
    """They come in a random order that `seed` fixes, whatever files are added. `known` are those opened so far."""

    def __init__(self, root: Path, files: list[str], frames: Path, seed: str) -> None:
        self._root, self._frames, self._seed = root if root.is_dir() else root.parent, frames, seed
        files = sorted(files, key=lambda file: digest(f"{seed}{self._name(file)}".encode(errors="replace")))
        self._videos = [file for file in files if suffix_of(file) in VIDEO_SUFFIXES]
        self._waiting = deque((file, self._name(file), "") for file in files if suffix_of(file) in SUFFIXES)
        self._lock = threading.Lock()
        self.reading_videos = bool(self._videos)
        self.known: dict[str, Photo] = {}
        self._opened: list[Photo] = []
        self.unreadable: list[str] = []

    def _name(self, file: str) -> str:
        return text_name(file.removeprefix(f"{self._root}{os.sep}").replace(os.sep, "/"))

    @property
    def unopened(self) -> int:
        return len(self._waiting)

    def _split(self, key: str) -> str:
        return "val" if random.Random(self._seed + key).random() < HELD_OUT_SHARE else "train"

    def __iter__(self) -> Iterator[Photo]:
        """Each photo whose bytes are new. Files are opened as they are reached."""
        for at in count():
            with self._lock:
                while at == len(self._opened) and self._waiting:
                    self._open(*self._waiting.popleft())
                if at == len(self._opened):
                    return
            yield self._opened[at]

    def _open(self, file: str, name: str, split: str) -> None:
        try:
            content = Sample(file).content()
            if (image := digest(content)) not in self.known:
                split = split or ("train" if len(self.known) < _ALWAYS_TRAIN else self._split(image))
                self.add(Photo(image, file, name, image_shape(content, file), split))
        except FileError as error:
            self.report(name, error)

    def add(self, photo: Photo) -> None:
        self.known[photo.id] = photo
        self._opened.append(photo)

    def report(self, name: str, error: InputError) -> None:
        self.unreadable.append(f"{name}: {error.cause if isinstance(error, FileError) else error}")
        log.warning("warning: %s (skipped)", error)

    def read_videos(self) -> Iterator[None]:
        """Add each video's varied frames to the photos. It yields after each frame that it decodes."""
        most = int(np.clip(MOST_FRAMES // max(1, len(self._videos)), *_FRAMES_A_VIDEO))
        chance, left = random.Random(self._seed), MOST_FRAMES
        for file in self._videos:
            name = self._name(file)
            try:
                for frame in varied_frames(Video(file), self._frames, min(most, left)) if left else ():
                    if frame:
                        left -= 1
                        # Neighbouring frames are alike, so the held-out ones must lie apart from the others.
                        by_time = "val" if frame.progress > 1 - HELD_OUT_SHARE else "train"
                        split = by_time if len(self._videos) < _FEW_VIDEOS else self._split(name)
                        title = f"{name.rpartition('.')[0]}-{frame.number:06d}.jpg"
                        self._waiting.insert(chance.randint(0, len(self._waiting)), (str(frame.file), title, split))
                    yield
            except InputError as error:
                self.report(name, error)
            except OSError as error:
                self.report(name, FileError(file, f"its frames cannot be kept ({error.strerror})"))
        self.reading_videos = False


def picture_of(photo: Photo, longest: int) -> bytes:
    """The upright image as a JPEG, which any browser shows."""
    content = Sample(photo.file).content()
    with open_image(content, photo.name) as image:
        header = header_of(image)
    if header.format == "JPEG" and header.orientation == 1 and max(photo.shape) <= longest:
        return content
    pixels = decode(content, photo.name, at_least=longest * min(photo.shape) // max(photo.shape))
    if pixels.dtype != np.uint8:
        levels = levels_for(*value_range(pixels), pixels.dtype.kind == "f")
        pixels = (to_unit_range(pixels, levels) * 255).round().clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((longest, longest))
    return encoded(picture, "JPEG", quality=92, subsampling=0)
