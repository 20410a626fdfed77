"""Kaggle's tables of masks: in each row, pairs of a first pixel and a length along the flattened image."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Instance, Problem
from transom.data.discover.claims import Claim, alternatives
from transom.data.discover.survey import Survey
from transom.data.labels.assemble import Entry, assemble
from transom.data.labels.masks import objects_as_masks
from transom.data.labels.objects import Shape, pasted_object
from transom.data.labels.run_lengths import touched_lines
from transom.data.media.images import decode, image_shape
from transom.data.tables.cells import are_run_lengths, has_no_runs, label_in, plain, runs_in
from transom.data.tables.columns import CLASS_NAMES, given_columns, likeliest_label, several_columns
from transom.data.tables.located import LocatedRow, located_rows, note_splits
from transom.data.tables.table import Table, find_tables
from transom.errors import FileError
from transom.registry import LabelKind, task_for

FORMAT = "run lengths"
_LOOKED_AT = 24
_KINDS: tuple[LabelKind, ...] = ("masks", "outlines", "boxes")


class _Mask(NamedTuple):
    row: LocatedRow
    name: str
    runs: np.ndarray  # (N, 2) starts and lengths
    shape: Shape

    def lines(self, by_row: bool) -> tuple[np.ndarray, int]:
        """The whole rows, or else columns, that it touches, as (count, length); and the index of the first."""
        return touched_lines(self.runs.cumsum(1).ravel(), self.shape[1] if by_row else self.shape[0])

    def instance(self, by_row: bool) -> Instance:
        lines, first = self.lines(by_row)
        patch, left, top = (lines, 0, first) if by_row else (lines.T, first, 0)
        return pasted_object(patch, left, top, self.shape)._replace(entry=self.row.line)


def _runs_column(table: Table) -> int | None:
    places = (place for place in range(len(table.header)) if place != table.image)
    return next((place for place in places if are_run_lengths(table.header[place], table.cells(place))), None)


def _class_column(survey: Survey, table: Table, runs: int) -> int | None:
    if survey.column and (given := [place for place in given_columns(table, survey.column) if place != runs]):
        return given[0]
    if (known := table.column(*CLASS_NAMES)) not in (None, runs):
        return known
    others = tuple(place for place in table.others if place != runs)
    if len(others) > 1:
        task = task_for(survey.wanted or _usual_kind([(row[table.image], "") for row in table.first_rows]))
        names = [table.header[place] for place in others]
        raise several_columns(table.file, names, likeliest_label(table, others), f" --task {task}")
    return others[0] if others else None


def _usual_kind(masks: Sequence[tuple[str, str]]) -> LabelKind:
    """Several masks of one class in one image are its objects."""
    return "outlines" if max(Counter(masks).values(), default=0) > 1 else "masks"


def _cohesion(mask: _Mask, by_row: bool) -> float:
    """How many of its pixels have a neighbour in the next line. Cut at the wrong length, a shape falls apart."""
    lines, _ = mask.lines(by_row)
    return float((lines[1:] & lines[:-1]).sum() / max(1, lines.sum()))


def _edge_contrast(mask: _Mask, by_row: bool) -> float:
    """How much more the picture changes across the mask's edge than elsewhere. In a square, only that can tell."""
    pixels = decode(mask.row.image).astype(np.float32)
    lines, first = mask.lines(by_row)
    inside = np.zeros(mask.shape, bool)
    inside[first : first + len(lines)] = lines
    inside = inside if by_row else inside.T
    across, along = [], []
    for picture, region in ((pixels, inside), (pixels.swapaxes(0, 1), inside.T)):
        change = np.abs(picture[3:] - picture[:-3]).sum(2)
        across.append(change[region[3:] != region[:-3]])
        along.append(change.mean())
    edge = np.concatenate(across)
    return float(edge.mean() / max(np.mean(along), 1e-6)) if edge.size else 0


def _runs_go_by_row(masks: list[_Mask], file: str, header: str) -> bool:
    """Sets differ in this, and no table says."""
    if said := re.search("by(row|column)$", plain(header)):
        return said[1] == "row"
    looked_at = masks[:: len(masks) // _LOOKED_AT + 1]
    oblong = [mask for mask in looked_at if mask.shape[0] != mask.shape[1]]
    measure = _cohesion if oblong else _edge_contrast
    by_row, by_column = (sum(measure(mask, way) for mask in oblong or looked_at) for way in (True, False))
    if max(by_row, by_column) > 1.1 * min(by_row, by_column):
        return by_row > by_column
    if plain(header) == "encodedpixels":  # Kaggle's own name, for which its rules say columns
        return False
    cause = f"the run lengths in its column {header} could go down the images' columns or along their rows"
    raise FileError(file, f"{cause}; call that column {header}_by_column or {header}_by_row")


def _masks(survey: Survey, rows: list[LocatedRow], tables: list[Table]) -> list[_Mask]:
    columns = {table.file: (at := _runs_column(table) or 0, _class_column(survey, table, at)) for table in tables}
    masks, shape_of = [], cache(image_shape)
    for row in rows:
        runs_at, name_at = columns[row.table.file]
        if has_no_runs(row.cells[runs_at]):
            continue
        try:
            shape = shape_of(row.image)
        except FileError:  # the scan names it
            continue
        if (runs := runs_in(row.cells[runs_at])) is None:
            raise FileError(row.table.file, f"{row.place}: run lengths are pairs of a rising start and a length")
        if name_at is not None and not label_in(row.cells[name_at]):
            raise FileError(row.table.file, f"{row.place}: the mask has an empty class name; fill it in")
        masks.append(_Mask(row, "" if name_at is None else label_in(row.cells[name_at]), runs, shape))
    first = min((min(1, mask.runs[0, 0]) for mask in masks), default=1)  # most count pixels from 1
    for row, _, runs, (height, width) in masks:
        runs[:, 0] -= first
        if runs[-1].sum() > height * width:
            cause = f"{row.place}: its runs reach pixel {runs[-1].sum()}, but {row.image} is only {width}x{height}"
            raise FileError(row.table.file, f"{cause}; use the images at the size that they were labelled at")
    return masks


def _read(survey: Survey, tables: list[Table]) -> DataSet:
    problems: list[Problem] = []
    rows = list(located_rows(survey, tables, problems))
    masks = _masks(survey, rows, tables)
    kind = survey.wanted or _usual_kind([(mask.row.image, mask.name) for mask in masks])
    by_row = bool(masks) and _runs_go_by_row(masks, tables[0].file, tables[0].header[_runs_column(tables[0]) or 0])
    objects: dict[tuple[str | None, str], list[tuple[str, Instance]]] = {(row.split, row.image): [] for row in rows}
    for mask in masks:
        name = mask.name or ("foreground" if kind == "masks" else "object")
        objects[mask.row.split, mask.row.image].append((name, mask.instance(by_row)))
    firsts = {(row.split, row.image): row for row in reversed(rows)}
    entries = [Entry(firsts[key].sample(), key[0], objects=found) for key, found in objects.items()]
    data = assemble(survey, FORMAT, entries, "boxes")
    data.problems += problems
    note_splits(survey, tables[0], rows, data)
    if kind == "masks":
        objects_as_masks(data)
    return data


def claims(survey: Survey) -> Iterator[Claim]:
    tables = survey.once(find_tables)
    columns = {file: place for file, table in tables.items() if (place := _runs_column(table)) is not None}
    if survey.column and survey.wanted not in _KINDS:  # another column is then a class of the whole image
        columns = {file: at for file, at in columns.items() if plain(tables[file].header[at]) == plain(survey.column)}
    for files in alternatives(survey, list(columns)):
        read = partial(_read, survey, [tables[file] for file in files])
        yield Claim(FORMAT, _KINDS, files, read, explains=files, has_columns=True)
