"""A table's rows with the image and the split that each names."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.locate import Locator
from transom.data.discover.names import split_name
from transom.data.discover.survey import Survey
from transom.data.labels.seals import SEAL
from transom.data.tables.table import Table
from transom.errors import FileError


class LocatedRow(NamedTuple):
    table: Table
    line: int
    split: str | None
    image: str
    cells: list[str]

    @property
    def place(self) -> str:
        return f"{self.table.unit} {self.line}"

    def sample(self) -> Sample:
        header = self.table.header
        seal = self.cells[header.index(SEAL)] if SEAL in header else None
        return Sample(self.image, label_file=self.table.file, entry=self.line, entry_unit=self.table.unit, seal=seal)


def located_rows(survey: Survey, tables: Sequence[Table], problems: list[Problem]) -> Iterator[LocatedRow]:
    locator = Locator(survey)
    for table in tables:
        named = survey.split_named(table.file)
        for line, cells in table.rows():
            split = named if table.split is None else split_name(cells[table.split])
            if not cells[table.image]:
                problems.append(Problem(table.file, f"{table.unit} {line} names no image; not used"))
            elif table.split is not None and not split and any(cells[place] for place in table.others):
                cause = f"{table.unit} {line}: the split is {cells[table.split]!r}; write train, val or test"
                raise FileError(table.file, cause)
            else:
                image = locator.find(cells[table.image], locator.folders_for(table.file, split), split)
                yield LocatedRow(table, line, split, image, cells)


def note_splits(survey: Survey, table: Table, rows: Sequence[LocatedRow], data: DataSet) -> None:
    if table.split is not None:
        data.split_source = f"the column {table.header[table.split]}"
    elif not any(row.split for row in rows) and len({survey.split_of(row.image) for row in rows} - {None}) > 1:
        cause = "names no splits, so those of its images' folders are mixed; add a `split` column to keep them"
        data.problems.append(Problem(table.file, cause))
