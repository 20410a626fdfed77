"""The hidden record in a folder of what transom wrote there: which files, for which photos, with which guesses.

It is a journal of JSON lines, each `[kind, key, value]`, where a null value takes the key away. Lines are only ever
appended, so a kill or a full disk can spoil only the last one, which is then passed over. Each journal has a name of
its own, so when one folder is copied into another, both records hold.
"""

import json
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

REPORT_OF = "report of"  # a kind of entry, keyed by the verb whose report fills the folder
BEGUN = "begun"  # a kind of entry, for what `predict` began here, with these keys:
FIRST_LABELS = "labels"  # the folder's first labels
BARE_COPIES = "bare copies"  # pre-labels that are known only as files, without their photos and formats
_START, _END = ".transom-", ".record"
_VERSION_1_VERBS = ("predict", "eval", "explain", "embed")
_VERSION_1_FILES = {
    *(f"{start}{verb}" for verb in _VERSION_1_VERBS for start in (".", _START)),
    ".transom-predict.names",
}
_RESULTS = (".prediction.json", ".prediction.jsonl", ".overlay.jpg", f"{os.sep}predictions.csv")
_BESIDE = {".mask.png": ".prediction.json", ".heat.png": ".prediction.json", ".overlay.mp4": ".prediction.jsonl"}
_TABLES = (f"{os.sep}regions.csv", f"{os.sep}region-totals.csv", ".events.csv", ".mot.txt")
_MAY_BE_RESULTS = (*_RESULTS, *_BESIDE, *_TABLES)

Line = tuple[str, str, Any]


def record_files(folder: str | Path) -> list[str]:
    """The names of the files that hold `folder`'s record, oldest first."""
    try:
        hidden = [name for name in os.listdir(folder) if name[0] == "."]  # noqa: PTH208 - pathlib is slower
    except OSError:
        return []
    journals = [name for name in hidden if name.startswith(_START) and name.endswith(_END)]
    return sorted(_VERSION_1_FILES.intersection(hidden)) + sorted(journals)


def _lists(content: bytes, length: int) -> Iterator[list[Any]]:
    for line in content.splitlines():
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(line), list) and len(value) == length:
                yield value


def _upgraded(name: str, content: bytes) -> Iterator[Line]:
    """Version 1 kept a list of digests for each verb, a list of `predict`'s names, and an empty file as a marker."""
    if name.endswith(".names"):
        yield from (("names", given, {"photo": None, "path": source}) for given, source in _lists(content, 2))
    elif name.startswith(_START):
        digests = content.decode("ascii", "ignore").split()
        yield from ((f"files of {name.removeprefix(_START)}", digest, True) for digest in digests)
        if name.endswith("predict"):
            yield from ((BEGUN, key, True) for key in (FIRST_LABELS, BARE_COPIES) if digests)
    else:
        yield REPORT_OF, name.removeprefix("."), True


class Record:
    """`record[kind]` maps keys to values. Several processes may add to one record."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kinds: dict[str, dict[str, Any]] = defaultdict(dict)
        self._read_to = dict.fromkeys(record_files(folder), 0)
        self.refresh()

    def __getitem__(self, kind: str) -> dict[str, Any]:
        return self._kinds[kind]

    def kinds_like(self, start: str) -> list[dict[str, Any]]:
        return [entries for kind, entries in self._kinds.items() if kind.startswith(start)]

    def _apply(self, kind: str, key: str, value: Any) -> None:
        if value is None:
            self._kinds[kind].pop(key, None)
        else:
            self._kinds[kind][key] = value

    def _journal(self) -> str | None:
        return next((name for name in reversed(self._read_to) if name.endswith(_END)), None)

    def refresh(self) -> None:
        """Take in the lines that any process has added since the last look."""
        if not self._journal():
            self._read_to |= {name: 0 for name in record_files(self.folder) if name not in self._read_to}
        lines: list[Line] = []
        for name, start in self._read_to.items():
            with suppress(FileNotFoundError, IsADirectoryError), (self.folder / name).open("rb") as file:
                file.seek(start)
                content = file.read()
                content = content[: content.rfind(b"\n") + 1]  # the rest may still be on its way
                self._read_to[name] += len(content)
                if name in _VERSION_1_FILES:
                    lines += _upgraded(name, content)
                else:
                    lines += ((str(kind), str(key), value) for kind, key, value in _lists(content, 3))
        for line in lines:
            self._apply(*line)

    def set(self, kind: str, key: str, value: Any) -> None:
        """`None` takes the key away."""
        if self[kind].get(key) == value:
            return
        if not (journal := self._journal()):
            self.folder.mkdir(parents=True, exist_ok=True)
            found = [name for name in record_files(self.folder) if name.endswith(_END)]
            journal = found[-1] if found else f"{_START}{int(time.time()):x}{secrets.token_hex(3)}{_END}"
            self._read_to[journal] = 0
        with (self.folder / journal).open("ab") as file:
            # The first line break ends any line that a full disk cut short.
            file.write(b"\n" + json.dumps([kind, key, value], separators=(",", ":")).encode() + b"\n")
        self._apply(kind, key, value)

    def erase(self) -> None:
        for name in record_files(self.folder):
            (self.folder / name).unlink(missing_ok=True)
        self._kinds.clear()
        self._read_to.clear()


def holds_report(folder: str) -> bool:
    return bool(record_files(folder) and Record(Path(folder))[REPORT_OF])


def is_result(file: str, exists: Callable[[str], bool] = os.path.lexists) -> bool:
    """Whether `file` shows or lists `predict`'s answers, and so is neither data nor input.

    Its name says so, since that holds even after it has been edited, or copied without the record. A name that a
    person might choose too counts only beside its answer's file, or beside a record.
    """
    if not file.endswith(_MAY_BE_RESULTS):
        return False
    if file.endswith(_TABLES):
        return bool(record_files(Path(file).parent))
    partners = (file.removesuffix(end) + other for end, other in _BESIDE.items() if file.endswith(end))
    return all(map(exists, partners))


def without_results(files: Iterable[str], top: str) -> list[str]:
    """Those of `files`, found under `top`, that are no results and lie in no report's folder."""

    @cache
    def is_in_report(folder: str) -> bool:
        return len(folder) > len(top) and (holds_report(folder) or is_in_report(folder.rpartition(os.sep)[0]))

    return [file for file in files if not (is_result(file) or is_in_report(file.rpartition(os.sep)[0]))]
