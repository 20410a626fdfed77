"""A video's tracks as MOTChallenge's rows, and its events as a table."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, cast

from transom.outputs.base import Answer
from transom.outputs.clips import EVENTS, MOT, ClipWriter
from transom.spreadsheet import BYTE_ORDER_MARK, csv_lines
from transom.tracking.scene import Event, EventJson, Scene


class Mot(ClipWriter):
    """Frames count from 1. The format has no place for a result's class."""

    forms = ("boxes", "masks")

    def convert(self, result: Answer) -> bytes:
        frame, rows = cast(Any, result.source).number + 1, []
        for each in result.prediction.findings():
            x0, y0, x1, y1 = each.box
            rows.append(f"{frame},{each.id},{x0:.3f},{y0:.3f},{x1 - x0:.3f},{y1 - y0:.3f},{each.score:.4f},-1,-1,-1\n")
        return "".join(rows).encode()

    def begin(self, files: ExitStack, result: Answer, converted: bytes) -> None:
        self._file = self.open(files, MOT)

    def add(self, result: Answer, converted: bytes) -> None:
        self._file.write(converted)


class Events(ClipWriter):
    """It ends with a row for each object that is still in a zone."""

    forms = ("boxes", "masks")

    def convert(self, result: Answer) -> Scene:
        return cast(Scene, result.prediction)

    def begin(self, files: ExitStack, result: Answer, converted: Scene) -> None:
        self._file, self._stays = self.open(files, EVENTS), converted.stays
        self._file.write(BYTE_ORDER_MARK + csv_lines([EventJson.__annotations__]))
        files.callback(lambda: self._write(self._stays))

    def add(self, result: Answer, converted: Scene) -> None:
        self._write(converted.events)
        self._stays = converted.stays

    def _write(self, events: Iterable[Event]) -> None:
        self._file.write(csv_lines(each.describe(self.classes).values() for each in events))
