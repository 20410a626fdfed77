"""The images that `eval`, `compare` and `export` score."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transom.console import log
from transom.data.dataset import DataSet
from transom.data.loading import Paths, announce_problems, load_for_scoring, paths_of
from transom.data.reading import Place
from transom.data.splits.memory import Memory
from transom.errors import InputError
from transom.models.spec import ModelSpec, is_local_path
from transom.registry import listed


def data_to_score(
    data: Paths,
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
    spec, flags = specs[0], {"images": images, "labels": labels, "column": column}
    memories = [Memory(**each.seen.model_dump()) for each in specs]
    earlier_group = next((each.data_flags["group"] for each in specs if "group" in each.data_flags), None)
    given: dict[str, Any] = flags | {"group": group, "earlier_group": earlier_group, "pixels": spec.preprocessing}
    read = partial(load_for_scoring, data, listed(spec.task).labels, split, memories, **given)
    roots = [path.absolute() for path in paths_of(data)]
    stored: dict[str, Any] = {
        flag: value
        for flag, value in spec.data_flags.items()
        if flag in flags and flags[flag] is None
        # An absolute path elsewhere would bring back the old data.
        if not is_local_path(flag, value) or any(map(Path(value).is_relative_to, roots))
    }
    words = " ".join(f"--{key} {value}" for key, value in stored.items())
    try:
        found = read(**stored)
        if stored:
            log.info("read the data with %s, as training did", words)
    except InputError as error:
        if not stored:
            raise
        log.warning("warning: reading this data without training's %s, which fails here: %s", words, error)
        found = read()
    announce_problems(found[0])
    return found
