"""Finding the image that a label file names, whatever machine wrote that file."""

import os
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from transom.data.listing import disk_name, text_name, walk
from transom.errors import FileError


class Locator:
    """Tries each likely folder, then the one image under `root` whose path ends most like the name."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in walk(self.root):
            name = text_name(file.rpartition(os.sep)[2]).lower()
            found[name].append(file)
            found[name.rpartition(".")[0]].append(file)
        return found

    def find(self, written: str, folders: list[Path]) -> str:
        """The file's path; for one that is nowhere, the path where it should have been."""
        name = disk_name(written)
        for folder in folders:
            if os.path.isfile(path := f"{folder}{os.sep}{name}"):  # noqa: PTH113 - several times faster than pathlib
                return path
        wanted = [text_name(part).lower() for part in reversed(name.split("/"))]
        candidates = self._by_name.get(wanted[0])
        if not candidates:
            return str(folders[0] / name)

        def likeness(file: str) -> tuple[int, int]:
            have = [text_name(part).lower() for part in reversed(file.split(os.sep))]  # noqa: PTH206
            shared = sum(1 for _ in takewhile(bool, map(str.__eq__, have[1:], wanted[1:])))
            return shared, -next((i for i, f in enumerate(folders) if file.startswith(f"{f}{os.sep}")), len(folders))

        best, *others = sorted(candidates, key=likeness, reverse=True)
        if others and likeness(best) == likeness(others[0]):
            raise FileError(written, f"could be {best} or {others[0]}; give its path from {self.root}")
        return best
