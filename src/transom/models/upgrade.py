"""A stored model's description, brought from any released format to the present one."""

from typing import Any

from transom.models.spec import PATCHED

FORMAT_VERSION = 3
_HEAD_KEYS_BEFORE_3 = {"kind": "head_kind", "width": "head_width", "convs": "head_convs"}


def upgraded_spec(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """`stored` is a config, or a run's spec. Version 2 only added keys, whose defaults are what version 1 did."""
    if version < 3:
        head = {_HEAD_KEYS_BEFORE_3.get(key, key): value for key, value in stored.get("head", {}).items()}
        # These versions did not say where their weights came from, so those that may be the shipped ones count as such.
        shipped = ["head"] if head.get("head_kind") == "anchor_free" else []
        shipped += ["patches"] if stored["architecture"] in PATCHED else []
        seen = {"shipped": shipped, "held_out": stored.get("held_out", [])}
        stored = {key: value for key, value in stored.items() if key != "held_out"} | {"head": head, "seen": seen}
    return stored
