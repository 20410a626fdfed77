"""Finding files and splits as users lay them out."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from transom.data.images import SUFFIXES
from transom.errors import FileError

_NOT_DATA = frozenset(("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"))
_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_name(name: str) -> str | None:
    """ "train", "val" or "test" for any usual spelling of one, such as "Valid" or "train2017"."""
    name = name.lower()
    return _SPLITS.get(name[:-4] if name[-4:].isdigit() else name)


def text_name(name: str) -> str:
    """A file's name as text: UTF-8 whatever the locale, and with macOS's split accents joined."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))


def disk_name(text: str) -> str:
    """A path written in a label file, as the file system wants it."""
    return os.fsdecode(text.strip().replace("\\", "/").encode("utf-8", "surrogateescape"))


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What is in `folder`, in name order, less what operating systems and editors leave behind."""
    with os.scandir(folder) as found:
        kept = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in _NOT_DATA]
    return sorted(kept, key=lambda entry: os.fsencode(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names`, given in lower case, that is in `folder` in any letter case."""
    present = {entry.name.lower(): entry.path for entry in entries(folder)} if folder.is_dir() else {}
    return next((Path(present[name]) for name in names if name in present), None)


def split_folders(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in subfolders(folder):
        if split := split_name(path.name):
            if split in found:
                raise FileError(folder, f"both {found[split].name} and {path.name} name the {split} split; keep one")
            found[split] = path
    return found


def walk(
    folder: str | Path, suffixes: Collection[str] = SUFFIXES, depth: int = 64, _above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Files with one of `suffixes`, at most `depth` folders down. Links are followed, but never in a circle."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            if depth:
                yield from walk(entry.path, suffixes, depth - 1, (*_above, real))
        elif entry.name[entry.name.rfind(".") :].lower() in suffixes:
            yield entry.path


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text; save it again as UTF-8") from None


def read_lines(path: str | Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
