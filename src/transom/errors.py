"""The one error that means "the input is wrong", as against a fault in transom."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file or value, the cause and the mend."""


class FileError(InputError):
    """Bad input that one file is to blame for."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(str(file), cause)
        self.file = str(file)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def unknown(kind: str, value: object, known: Iterable[object]) -> InputError:
    """The error for a value outside a known set, with the nearest match as a hint."""
    names = [str(name) for name in known]
    close = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {value!r}.{hint} Choose from: {', '.join(names)}")


def check_choice(kind: str, value: object, known: Iterable[object]) -> None:
    known = list(known)
    if value not in known:
        raise unknown(kind, value, known)
