"""The default outputs: each result as JSON and drawn on its image, and a video's as JSON lines and a new video."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transom.data.media.images import encoded
from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import OutputFolder
from transom.outputs.recording import Recording, video_frame

_RECORD, _OVERLAY = "{}.prediction.json", "{}.overlay.jpg"
_VIDEO_FILES = ("{}.prediction.jsonl", "{}.overlay.mp4")
_LONGEST_JPEG = 65500


def real_path(result: Answer) -> str | None:
    source = result.source
    return str(Path(source.name).resolve()) if source.name and source.lasting else None


class Overlay(Writer):
    needs_images = False

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.open_files = ExitStack()

    def patterns(self, result: Answer, converted: Any) -> Sequence[str]:
        return () if result.source.moment else (_RECORD, _OVERLAY, "{}.mask.png")

    def convert(self, result: Answer) -> Any:
        picture = result.draw()
        if result.source.moment:
            return result.with_masks(), video_frame(picture)
        picture.thumbnail((_LONGEST_JPEG, _LONGEST_JPEG))
        pngs = {key: (f"{{}}.{key}.png", encoded(each, "PNG")) for key, each in result.prediction.pictures().items()}
        return pngs | {"overlay": (_OVERLAY, encoded(picture, "JPEG", quality=88))}

    def write(self, result: Answer, converted: Any, place: Place) -> None:
        if result.source.moment:
            self._write_frame(result, *converted)
            return
        for key, (pattern, content) in converted.items():
            self.folder.own.write(path := self.folder.path / pattern.format(place.name), content)
            result[key] = str(path)
        record = json.dumps(result.copy() | {"source": real_path(result)}, indent=2)
        self.folder.own.write(self.folder.path / _RECORD.format(place.name), f"{record}\n".encode())

    def _write_frame(self, result: Answer, record: dict[str, Any], frame: Any) -> None:
        if result["frame"] == 0:
            self.close()
            source = real_path(result)
            name = self.folder.name_for(Path(source).stem if source else "camera", source, _VIDEO_FILES)
            records, self.video = self.folder.paths(name, _VIDEO_FILES)
            self.records = self.open_files.enter_context(self.folder.own.open(records))
            file = self.open_files.enter_context(self.folder.own.open(self.video))
            self.recording = Recording(file, frame, result.source.rate)
            self.open_files.callback(self.recording.close)
        result["overlay"] = str(self.video)
        self.records.write(json.dumps(record).encode() + b"\n")
        self.recording.add(frame, result["seconds"])

    def close(self) -> None:
        self.open_files.close()
