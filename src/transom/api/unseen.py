"""The images that `eval`, `compare` and `export` score."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from transom.console import log
from transom.data.dataset import DataSet
from transom.data.loading import announce_problems, load_for_scoring
from transom.data.reading import Place
from transom.errors import InputError
from transom.models.spec import ModelSpec
from transom.registry import listed


def data_to_score(
    data: str | Path | Sequence[str | Path],
    specs: Sequence[ModelSpec],
    *,
    split: str | None = None,
    images: Place = None,
    labels: Place = None,
    column: str | None = None,
    group: str | None = None,
) -> tuple[DataSet, str]:
    """The data, and the name of the split to score with the models that `specs` describe.

    A flag that is not given is as in the first model's training, unless this data is laid out otherwise.
    """
    (path,) = [data] if isinstance(data, str | Path) else data
    spec, flags = specs[0], {"images": images, "labels": labels, "column": column}
    read = partial(
        load_for_scoring, path, listed(spec.task).labels, split, spec.held_out, pixels=spec.preprocessing, **flags
    )
    stored = {key: value for key, value in spec.data_flags.items() if flags[key] is None and not Path(value).anchor}
    words = " ".join(f"--{key} {value}" for key, value in stored.items())
    try:
        found = read(**stored)  # type: ignore[arg-type]
        if stored:
            log.info("read the data with %s, as training did", words)
    except InputError as error:
        if not stored:
            raise
        log.warning("warning: reading this data without training's %s, which fails here: %s", words, error)
        found = read()
    announce_problems(found[0])
    return found
