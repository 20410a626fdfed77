"""`embed`."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow
import pyarrow.parquet

from transom.api.predicting.inputs import Input, Inputs
from transom.api.predicting.model import load
from transom.api.predicting.result import UnreadableImages
from transom.console import progress
from transom.errors import FileError, InputError
from transom.files import OwnFiles

_ROWS_AT_ONCE = 1024


def _text(name: str | None) -> str | None:
    return name and os.fsencode(name).decode("utf-8", "replace")


def _table(rows: list[tuple[Input, np.ndarray]], with_frames: bool) -> pyarrow.Table:
    sources, vectors = zip(*rows, strict=True)
    columns = {"image": pyarrow.array([_text(source.name) for source in sources], pyarrow.string())}
    if with_frames:
        for key, kind in (("frame", pyarrow.int64()), ("seconds", pyarrow.float64())):
            columns[key] = pyarrow.array([source.moment.get(key) for source in sources], kind)
    embedding = pyarrow.FixedSizeListArray.from_arrays(np.concatenate(vectors), len(vectors[0]))
    return pyarrow.table(columns | {"embedding": embedding})


def _write(file: IO[bytes], rows: Iterator[tuple[Input, np.ndarray]], with_frames: bool) -> dict[str, int]:
    """There is at least one row."""
    groups = iter(lambda: list(itertools.islice(rows, _ROWS_AT_ONCE)), [])
    tables = (_table(group, with_frames) for group in groups)
    first, count = next(tables), 0
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            count += len(table)
    return {"images": count, "dimensions": first["embedding"].type.list_size}


def _readable(outcomes: Iterable[Any], inputs: Inputs, errors: list[InputError]) -> Iterator[tuple[Input, np.ndarray]]:
    with progress("embedding", inputs.total) as advance:
        try:
            for outcome in outcomes:
                advance()
                if isinstance(outcome, InputError):
                    errors.append(outcome)
                else:
                    yield outcome
        except KeyboardInterrupt:
            if not inputs.live:  # it is how a camera ends
                raise


def embed(
    model: str | Path, *images: Any, out: str | Path, device: str = "auto", precision: str = "auto"
) -> dict[str, Any]:
    """Write one vector for each image, or each frame of a video, to the Parquet file `out`."""
    out, inputs = Path(out), Inputs(*images)
    if out.suffix.lower() != ".parquet":
        raise FileError(out, "the name must end in .parquet")
    own = OwnFiles(out.parent, "embed")
    own.check(out)
    errors: list[InputError] = []
    rows = _readable(load(model, device=device, precision=precision).vectors(inputs), inputs, errors)
    if (first := next(rows, None)) is None:
        raise UnreadableImages(errors or [InputError("give at least one image, folder or video")], None)
    with own.open(out) as file:
        result = {"file": str(out), **_write(file, itertools.chain([first], rows), inputs.may_hold_frames)}
    if errors:
        raise UnreadableImages(errors, result)
    return result
