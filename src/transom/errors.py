"""The one error that means "the input is wrong", as against a fault in transom."""

import difflib
import importlib.util
import os
import re
import shlex
from collections.abc import Iterable
from typing import Any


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


def plain(text: object) -> str:
    """`text` with its control characters spelt out, so that a terminal shows them and obeys none."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], str(text))


def quoted(word: str) -> str:
    """One word of a command that a message offers. On Windows, cmd and PowerShell share only double quotes."""
    if os.name != "nt":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./:\\+-]+", word):
        return word
    inert = re.sub("[$`\u201c-\u201e]", r"`\g<0>", word).replace('"', '""')  # PowerShell would act on these
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", inert) + '"'


def unknown(kind: str, value: object, known: Iterable[object]) -> InputError:
    """The error for a value outside a known set, with the nearest match as a hint."""
    names = [str(name) for name in known]
    close = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:60]) + ", ..." * (len(names) > 60)
    return InputError(f"unknown {kind} {value!r}.{hint} Choose from: {listed}")


def check_choice(kind: str, value: object, known: Iterable[object]) -> None:
    known = list(known)
    if value not in known:
        raise unknown(kind, value, known)


def explain_invalid(kind: str, error: Any) -> InputError:
    """Reword pydantic's `ValidationError`."""
    first = error.errors()[0]
    return InputError(f"{kind} {'.'.join(map(str, first['loc']))}={first['input']!r}: {first['msg']}")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(f"this needs {', '.join(missing)}. In transom's folder, run: pip install '.[{extra}]'")
