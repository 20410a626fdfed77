"""A stored model's description, brought from any released format to the present one."""

from typing import Any

FORMAT_VERSION = 3
_HEAD_KEYS_BEFORE_3 = {"kind": "head_kind", "width": "head_width", "convs": "head_convs"}


def upgraded_spec(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """`stored` is a config, or a run's spec. Version 2 only added keys, whose defaults are what version 1 did."""
    if version < 3:
        head = {_HEAD_KEYS_BEFORE_3.get(key, key): value for key, value in stored.get("head", {}).items()}
        stored = stored | {"head": head}
    return stored
