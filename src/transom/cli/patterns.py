"""Wildcards, which the shells of Windows leave to the program."""

import glob
import os
from collections.abc import Iterable


def expanded(sources: Iterable[str]) -> list[str]:
    """A pattern that matches nothing stays, to be named as missing. Brackets stand for themselves."""
    if os.name != "nt":
        return list(sources)
    return [file for each in sources for file in sorted(glob.glob(each.replace("[", "[[]"))) or [each]]  # noqa: PTH207
