"""The frames of a video that are worth labelling."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from transom.data.media.images import encoded
from transom.data.media.video import Video
from transom.files import write_atomically
from transom.web.label.saving.labels import digest

_LEAST_SECONDS = 0.5  # between frames
_SIDE, _CHANGED_LEVELS, _CHANGED_CELLS = 64, 16, 4  # a frame is new if that many cells differ by that much


class KeptFrame(NamedTuple):
    file: Path
    number: int
    progress: float  # from 0 to 1, through the video


def varied_frames(video: Video, folder: Path, most: int) -> Iterator[KeptFrame | None]:
    """Save up to `most` frames, spread over the video, of which each differs from all before it.

    It gives `None` for each other frame, so that a caller can turn to other work.
    """
    if not (length := video.length()):
        length = 0
        for _ in video:
            length += 1
            yield None
    status, due, seen = Path(video.name).stat(), 0.0, list[np.ndarray]()
    key = digest(os.fsencode(f"{Path(video.name).name} {status.st_size} {status.st_mtime_ns}"))
    folder.mkdir(exist_ok=True)
    for frame in video:
        kept = None
        if frame.number >= due and len(seen) < most:
            picture = Image.fromarray(frame.pixels())
            cells = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX), np.int16)
            due = frame.number + max(length / most, _LEAST_SECONDS * frame.rate)
            if all((abs(cells - other).max(2) > _CHANGED_LEVELS).sum() >= _CHANGED_CELLS for other in seen):
                seen.append(cells)
                kept = KeptFrame(folder / f"{key}-{frame.number}.jpg", frame.number, frame.number / length)
                if not kept.file.exists():
                    write_atomically(kept.file, encoded(picture, "JPEG", quality=95))
        yield kept
