"""Files and their names, as the systems that users bring write them."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from transom.data.media.images import SUFFIXES
from transom.errors import FileError

MAX_DEPTH = 64
_NOT_DATA = frozenset(
    ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin", "lost+found", "node_modules")
)


def text_name(name: str) -> str:
    """A file's name as text: UTF-8 whatever the locale, and with macOS's split accents joined."""
    return name if name.isascii() else unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))


def disk_name(text: str) -> str:
    """A path written in a label file, as the file system wants it."""
    text = text.strip().replace("\\", "/")
    return text if text.isascii() else os.fsdecode(text.encode("utf-8", "surrogateescape"))


# Paths are plain text here, since pathlib takes seconds over a million files.


def name_of(path: str) -> str:
    return path[path.rfind(os.sep) + 1 :]


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def suffix_of(path: str) -> str:
    """In lower case, with its dot."""
    dot = path.rfind(".")
    return path[dot:].lower() if dot > path.rfind(os.sep) + 1 else ""


def stem_of(path: str) -> str:
    name = name_of(path)
    return name.rpartition(".")[0] or name


def is_data(name: str) -> bool:
    """Not what operating systems and editors leave behind."""
    return not name.startswith((".", "~$")) and name.lower() not in _NOT_DATA


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What is in `folder` and may be data, in name order."""
    with os.scandir(folder) as found:
        kept = [entry for entry in found if is_data(entry.name)]
    return sorted(kept, key=lambda entry: os.fsencode(entry.name))


def walk(folder: str | Path, suffixes: Collection[str] = SUFFIXES, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Files with one of `suffixes`. Links are followed, but never in a circle."""
    real = os.path.realpath(folder)
    if real in _above or len(_above) > MAX_DEPTH:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, suffixes, (*_above, real))
        elif suffix_of(entry.name) in suffixes:
            yield entry.path


def read_text(path: str | Path) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:  # noqa: PTH123
            return file.read()
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise FileError(path, str(error.strerror).lower()) from None


def read_lines(path: str | Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
