"""One CSV file with a row for each answer."""

import csv
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from transom.outputs.base import Answer, Place, Writer
from transom.outputs.folder import OutputFolder
from transom.spreadsheet import BYTE_ORDER_MARK, csv_lines

Row = dict[str, Any]


class Table(Writer):
    needs_images = False
    shared_file = "predictions.csv"

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self.columns: Row = {}
        self.files: set[str] = set()

    def start(self, form: str) -> None:
        self.waiting = tempfile.TemporaryFile("w+")  # noqa: SIM115 - a long video's rows stay out of memory until `close`

    def convert(self, result: Answer) -> list[Row]:
        source = result.source
        image = os.path.abspath(source.name) if source.name and source.lasting else source.name  # noqa: PTH100 - keep links
        return [{"image": image, **source.moment, **row} for row in result.prediction.rows(self.classes)]

    def write(self, result: Answer, converted: list[Row], place: Place) -> None:
        for row in converted:
            self.columns |= row
            print(json.dumps(row), file=self.waiting)
        if result.source.lasting:
            self.files.add(os.fsencode(converted[0]["image"]).decode("utf-8", "surrogateescape"))

    def _earlier_rows(self) -> Iterator[Row]:
        """Those of other images."""
        if (path := self.folder.path / self.shared_file).exists():
            with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                yield from (row for row in csv.DictReader(file) if row["image"] not in self.files)

    def close(self) -> None:
        with self.waiting, self.folder.rewrite(self.shared_file) as file:
            columns = list(next(self._earlier_rows(), {}) | self.columns)
            file.write(BYTE_ORDER_MARK + csv_lines([columns]))
            self.waiting.seek(0)
            for rows in (self._earlier_rows(), map(json.loads, self.waiting)):
                file.writelines(csv_lines([map(row.get, columns)]) for row in rows)
