"""`confirm`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from transom.data.dataset import Sample
from transom.data.discover.survey import Survey
from transom.data.labels.origin import confirm_guesses
from transom.data.reading import read_as_written
from transom.errors import FileError


def _keys(sample: Sample) -> set[str]:
    """All that may stand for it: its image, its own label file, each folder above it, and its bare name."""
    image = Path(os.path.realpath(Path(sample.file).parent), Path(sample.file).name)
    keys = {str(image), *map(str, image.parents), image.name}
    if sample.label_file and Path(sample.label_file).stem == image.stem:
        keys.add(os.path.realpath(sample.label_file))
    return keys


def _named(root: Path, samples: list[Sample], images: Iterable[str | Path]) -> list[Sample]:
    by_key: dict[str, list[Sample]] = {}
    for sample in samples:
        for key in _keys(sample):
            by_key.setdefault(key, []).append(sample)
    chosen: dict[int, Sample] = {}
    for image in images:
        places = [
            os.path.realpath(path) if path.is_dir() else str(Path(os.path.realpath(path.parent), path.name))
            for path in (Path(image), root / image)
        ]
        found = next((by_key[place] for place in places if place in by_key), [])
        if not found and len(found := by_key.get(str(image), [])) > 1:
            raise FileError(image, f"could be {found[0].file} or {found[1].file}; give its path")
        if not found:
            raise FileError(image, f"is not among the labelled images of {root}; give its path in that folder")
        chosen |= {id(sample): sample for sample in found}
    return list(chosen.values())


def confirm(
    data: str | Path, *images: str | Path | Iterable[str | Path], labels: str | Path | None = None
) -> dict[str, Any]:
    """Record that a person has checked the pre-labels of `images`, or of all of `data`, and found them right.

    `images` are files or folders. The result counts the guesses that were `confirmed`, and those that are `left`.
    """
    dataset = read_as_written(Survey(Path(data), labels=labels))
    samples = list(dataset.samples())
    given = [image for each in images for image in ([each] if isinstance(each, str | Path) else each)]
    chosen = _named(dataset.root, samples, given) if images else samples
    checked = [sample for sample in chosen if sample.guessed and Path(sample.file).is_file()]
    confirm_guesses(dataset, checked)
    return {"confirmed": len(checked), "left": sum(sample.guessed for sample in samples) - len(checked)}
