"""The model card: a README.md that says what a model is and how it was made. It names no local path."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from transom.errors import plain
from transom.files import write_atomically
from transom.models.spec import ModelSpec

CARD = "README.md"
_MOST_CLASSES = 200
_NOT_SCORES = ("step", "epoch", "loss", "lr", "images", "threshold")
_FOR_THE_HUB = "---\nlibrary_name: transom\ntags: [transom, vision]\n---\n\n"


class Story(NamedTuple):
    data: list[str]  # the folders' own names
    training_images: int
    validation_images: int
    command: str


def _code(text: str) -> str:
    """Markdown that shows any text as it is."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {plain(text)} {fence}" if "`" in text else f"`{plain(text)}`"


def write_card(folder: Path, spec: ModelSpec, story: Story, scores: Mapping[str, Any]) -> None:
    """`scores` is the evaluation of these weights, or empty if they have had none."""
    classes = ", ".join(map(_code, spec.classes[:_MOST_CLASSES]))
    if len(spec.classes) > _MOST_CLASSES:
        classes += ", and more, which `config.json` lists"
    counts = f"{story.training_images:,} images to train and {story.validation_images:,} to validate"
    lines = [
        f"# A {spec.architecture} model for the task `{spec.task}`",
        "",
        f"- **Classes ({len(spec.classes)}):** {classes}",
        f"- **Data:** {', '.join(map(_code, story.data))}, with {counts}",
        f"- **Date:** {date.today()}",
        f"- **Command:** {_code(story.command)}",
        "",
    ]
    if scores:
        rows = [
            f"| {key} | {value:.1f} |" for key, value in scores.items() if key not in _NOT_SCORES and value is not None
        ]
        lines += [f"| on {scores['images']:,} validation images | score |", "|---|---|", *rows, ""]
    lines.append("To use it, run `transom predict MODEL PHOTOS`, where MODEL is this folder or `hf-hub:OWNER/NAME`.")
    write_atomically(folder / CARD, (_FOR_THE_HUB + "\n".join(lines) + "\n").encode("utf-8", "replace"))


def read_card(folder: Path) -> str | None:
    if not (folder / CARD).is_file():
        return None
    return (folder / CARD).read_text("utf-8", "replace").removeprefix(_FOR_THE_HUB)
