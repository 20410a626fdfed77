"""The default outputs: each result as JSON and drawn on its image, and a video's as JSON lines and a new video."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from transom.data.labels.seals import sealed_png
from transom.data.media.images import encoded
from transom.errors import FileError, InputError
from transom.outputs.base import Answer, Destination, naming
from transom.outputs.clips import OVERLAY, RECORDS, ClipWriter
from transom.outputs.recording import Recording, video_frame

_RECORD, _PICTURE = "{}.prediction.json", "{}.overlay.jpg"
_LONGEST_JPEG = 65500


class Overlay(ClipWriter):
    def patterns(self, result: Answer, converted: Any) -> Sequence[str]:
        return () if result.source.moment else (_RECORD, *(pattern for pattern, _ in converted.values()))

    def convert(self, result: Answer) -> Any:
        picture = result.draw()
        if result.source.moment:
            return result.with_masks(), video_frame(picture)
        picture.thumbnail((_LONGEST_JPEG, _LONGEST_JPEG))
        pngs = {key: (f"{{}}.{key}.png", sealed_png(each)) for key, each in result.prediction.pictures().items()}
        return pngs | {"overlay": (_PICTURE, encoded(picture, "JPEG", quality=88))}

    def write(self, result: Answer, converted: Any, destination: Destination) -> None:
        if result.source.moment:
            super().write(result, converted, destination)
            return
        for key, (pattern, content) in converted.items():
            self.folder.own.write(path := self.folder.path / pattern.format(destination.name), content)
            result[key] = str(path)
        record = json.dumps(result.copy() | {"source": naming(result)[1]}, indent=2)
        self.folder.own.write(self.folder.path / _RECORD.format(destination.name), f"{record}\n".encode())

    def begin(self, files: ExitStack, result: Answer, converted: Any) -> None:
        self.records = self.open(files, RECORDS)
        self.recording: Recording | None = None
        try:
            with ExitStack() as video:
                self.recording = Recording(self.open(video, OVERLAY), converted[1], result.source.rate)
                video.callback(self.recording.close)
                files.push(video.pop_all())
        except FileError:
            raise
        except InputError as error:
            cause = f"{error}, so it gets no drawn video. Its other results are written; scale it down to see them"
            self.refusals.append(FileError(result.source.name, cause))

    def add(self, result: Answer, converted: Any) -> None:
        record, frame = converted
        self.records.write(json.dumps(record).encode() + b"\n")
        if self.recording:
            self.recording.add(frame, result["seconds"])
            result["overlay"] = str(self.folder.path / OVERLAY.format(self.name))
