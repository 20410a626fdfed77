"""What a reader offers after a look at the survey."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from transom.data.dataset import DataSet
from transom.data.discover.names import without_splits
from transom.data.discover.survey import Survey, grouped
from transom.data.listing import folder_of, name_of, stem_of
from transom.errors import FileError, InputError
from transom.registry import LabelKind

CLASSES: tuple[LabelKind, ...] = ("classes", "tags")
MASKS: tuple[LabelKind, ...] = ("masks",)
OBJECTS: tuple[LabelKind, ...] = ("boxes", "outlines")


@dataclass(eq=False)
class Claim:
    """One way to read the data. Nothing costly happens until `read` is called."""

    format: str
    kinds: tuple[LabelKind, ...]  # those that its labels can be read as, the usual one first
    labels: Collection[str]  # the files that it reads as labels; any other reading must explain them
    read: Callable[[], DataSet]
    explains: Collection[str] = ()  # files that belong to its layout, but are not read
    flag: str | None = None  # the `--labels` value that selects it, where its files don't show that
    images: Collection[str] = ()  # those that it labels with no label file
    classes: Collection[str] = ()  # the folders' names, where those are its only labels
    advice: str = ""  # a further way on, for a refusal that lists it among rivals
    refusal: FileError | None = None  # why it cannot be read, where that is already known
    has_columns: bool = False  # whether `--column` picks among its labels
    alone: bool = False  # whether it is one of several versions, even where they share no image


def refused(format: str, kinds: tuple[LabelKind, ...], labels: Collection[str], error: FileError) -> Claim:
    """A claim on files whose reading is an error. It is raised only if no flag or other reading sets them aside."""

    def fail() -> DataSet:
        raise error

    return Claim(format, kinds, labels, fail, refusal=error)


def read_at_once(
    format: str,
    survey: Survey,
    files: list[str],
    read: Callable[[Survey, list[str]], DataSet],
    has_columns: bool = False,
) -> Claim:
    """For a format in which only the content shows whether the labels are objects or classes."""
    try:
        data = read(survey, files)
    except FileError as error:
        claim = refused(format, OBJECTS + CLASSES, files, error)
    else:
        claim = Claim(format, OBJECTS if data.kind == "boxes" else CLASSES, files, lambda: data)
    return replace(claim, explains=files, has_columns=has_columns)


def alternatives(survey: Survey, files: list[str]) -> list[list[str]]:
    """Files that each label many images, in the sets that belong together: one file a split, or one a folder."""
    splits = [survey.split_named(file) for file in files]
    if len(files) < 2 or (all(splits) and len(set(splits)) == len(splits)):
        return [files] if files else []
    if survey.given_labels and all(map(survey.tree.is_file, survey.given_labels)):
        return [files]

    def family(file: str) -> object:
        if survey.split_of(file) or not survey.split_named(file):
            return name_of(file).lower() if not survey.split_of(file) else without_splits(stem_of(file))
        return folder_of(file), without_splits(stem_of(file)), tuple(re.findall(r"\d+", stem_of(file)))

    return list(grouped(files, family).values())


def _merged(names: list[str]) -> str:
    distinct = sorted(set(names))
    if len(distinct) == 1:
        return glob.escape(distinct[0])
    if len(distinct) <= 3 and not re.search("[{},]", "".join(distinct)):
        return "{" + ",".join(map(glob.escape, distinct)) + "}"
    start = re.sub(r"\d+$", "", os.path.commonprefix(distinct))  # noqa: RUF071
    end = os.path.commonprefix([name[len(start) :][::-1] for name in distinct])[::-1]  # noqa: RUF071
    return f"{glob.escape(start)}*{glob.escape(end)}"


def pattern_of(survey: Survey, paths: Collection[str]) -> str:
    """A short glob, from DATA, that matches all of `paths`."""
    rows = [survey.tree.relative(path).split("/") for path in paths]
    if len({len(row) for row in rows}) == 1:
        return "/".join(_merged(list(names)) for names in zip(*rows, strict=True))
    shared = os.path.commonprefix([row[:-1] for row in rows])  # noqa: RUF071
    return "/".join([*map(glob.escape, shared), "**", _merged([row[-1] for row in rows])])


@contextmanager
def parsing(file: str, tool: str) -> Iterator[None]:
    """Whatever goes wrong inside is blamed on `file`'s content."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise FileError(file, f"is nested too deeply to be {tool} labels; export it again") from None
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else f"an entry is malformed ({error})"
        raise FileError(file, f"{cause[:200]}; export the {tool} file again") from None


def read_xml(file: str) -> Element:
    try:
        return ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise FileError(file, "declares XML entities, which are never expanded; remove its DOCTYPE") from None
    except (ParseError, ValueError, LookupError) as error:
        raise FileError(file, f"not valid XML ({error})") from None
