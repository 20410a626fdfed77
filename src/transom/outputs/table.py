"""CSV files with rows for each image."""

import csv
import json
import os
import tempfile
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar

from transom.data.dataset import same_name
from transom.data.labels.seals import SEAL, Label, seal_of
from transom.files import file_digest
from transom.outputs.base import Answer, Destination, Writer
from transom.outputs.folder import OutputFolder
from transom.spreadsheet import BYTE_ORDER_MARK, csv_lines
from transom.tasks.answers.base import Form
from transom.tasks.answers.objects import CORNERS

Row = dict[str, Any]


def _image(result: Answer) -> str | None:
    name = result.source.name
    if not (name and result.source.lasting):
        return name
    return os.fsencode(os.path.abspath(name)).decode("utf-8", "surrogateescape")  # noqa: PTH100 - keep links


class TableWriter(Writer):
    """A run's rows replace the earlier ones of the same photos. The column `photo` holds the digest of each file."""

    header: ClassVar[tuple[str, ...]] = ()  # the columns that it has even with no row

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.columns: Row = {"image": None}
        self._frames: dict[tuple[str | None, str | None], set[str]] = defaultdict(set)  # by image and photo

    @abstractmethod
    def rows(self, result: Answer) -> list[Row]:
        """Without the columns that say which image it is."""

    def start(self, form: Form) -> None:
        self._waiting = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - a video has many rows

    def convert(self, result: Answer) -> tuple[str | None, list[Row]]:
        source = result.source
        return file_digest(source.name) if source.name and source.lasting else None, self.rows(result)

    def write(self, result: Answer, converted: tuple[str | None, list[Row]], destination: Destination) -> None:
        image, (photo, rows) = _image(result), converted
        rows = [{"image": image, **result.source.moment, **row, "photo": photo} for row in rows]
        self._waiting.write("".join(f"{json.dumps(row)}\n" for row in rows))
        for row in (result.source.moment, dict.fromkeys(self.header), *rows):
            self.columns |= row
        if photo:
            self._frames[image, photo].add(str(result.source.moment.get("frame", "")))

    def _earlier_rows(self) -> Iterator[Row]:
        """Those of other photos, and if the run was stopped, of the frames that it did not reach."""
        by_image = {image: frames for (image, _), frames in self._frames.items()}  # version 1 has no `photo`
        by_photo = {photo: frames for (_, photo), frames in self._frames.items()}

        @cache
        def frames_done(image: str, photo: str | None) -> set[str] | None:
            if not photo:
                return by_image.get(image)
            if (image, photo) in self._frames:
                return self._frames[image, photo]
            return by_photo[photo] if photo in by_photo and file_digest(image) != photo else None  # it has moved

        if (path := self.folder.path / str(self.shared_file)).exists():
            with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                for row in csv.DictReader(file):
                    done = frames_done(row["image"], row.get("photo"))
                    if done is None or (self.folder.stopped and row.get("frame", "") not in done):
                        yield row

    def close(self) -> None:
        with self._waiting, self.folder.rewrite(str(self.shared_file)) as file:
            columns = list(next(self._earlier_rows(), {}) | self.columns)
            file.write(BYTE_ORDER_MARK + csv_lines([columns]))
            self._waiting.seek(0)
            for rows in (self._earlier_rows(), map(json.loads, self._waiting)):
                file.writelines(csv_lines([map(row.get, columns)]) for row in rows)


class Predictions(TableWriter):
    shared_file = "predictions.csv"

    def rows(self, result: Answer) -> list[Row]:
        rows = result.prediction.rows(self.classes)
        answered = (row for row in rows if row.get("index") is not None)
        seal = seal_of([Label(same_name(row["label"]), [row.get(key, 0) for key in CORNERS]) for row in answered])
        return [row | {SEAL: seal} for row in rows]
