"""Class names in places that cannot hold every character, where such a one stands as %XX, as in an address."""

import re
from urllib.parse import unquote

_CONTROLS = "\x00-\x1f\x7f\x85\u2028\u2029\ufffe\uffff"
_IN_A_LINE = re.compile(f"[{_CONTROLS}]|%(?=[0-9A-F]{{2}})")
_DEVICE = r"(?i:(con|prn|aux|nul|com\d|lpt\d)(\.|$))"  # Windows keeps these names
_IN_A_FOLDERS_NAME = re.compile(rf'{_IN_A_LINE.pattern}|[<>:"/\\|?*]|^[.~]|[. ]$|^(?={_DEVICE}).')


def _percent(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode())


def as_line(name: str) -> str:
    """For a list with one name a line, and for XML."""
    return _IN_A_LINE.sub(_percent, name)


def as_folder(name: str) -> str:
    return _IN_A_FOLDERS_NAME.sub(_percent, name)


def unescaped(text: str) -> str:
    """The name that `as_line` or `as_folder` made into `text`. Other text, such as `50%20off`, stays as it is."""
    if "%" not in text:
        return text
    name = unquote(text)
    return name if text in (as_line(name), as_folder(name)) else text
