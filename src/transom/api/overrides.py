"""`--set KEY=VALUE`, and its Python form."""

from collections.abc import Mapping, Sequence
from typing import Any

from transom.errors import InputError
from transom.files import parse_settings

Overrides = Mapping[str, Any] | Sequence[str] | None


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Values are YAML, and `a,b` is a list."""
    if overrides is None or isinstance(overrides, Mapping):
        return dict(overrides or {})
    parsed = {}
    for item in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, not {item!r}")
        if "," in text and text[0] not in "[{":
            text = f"[{text.strip('()')}]"
        try:
            parsed[key.replace("-", "_")] = parse_settings(text)
        except ValueError:
            raise InputError(f"--set {item}: cannot read the value") from None
    return parsed
