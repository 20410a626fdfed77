"""Parquet in Hugging Face's image layout.

Parquet cannot give one row without decoding its whole group, which shuffled training would do for every image. So the
images are streamed once into a flat file in the cache folder, and read from there by offset.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from transom.console import log, progress
from transom.data.dataset import DataSet, Problem, Sample, from_labels
from transom.data.listing import split_name, walk
from transom.errors import FileError
from transom.files import atomic_file, read_json, write_json


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "transom", "parquet")


def _columns(path: Path, schema: pa.Schema) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the file has them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    images = [each.name for each in schema if pa.types.is_struct(each.type) and each.type.get_field_index("bytes") >= 0]
    labels = [name for name in schema.names if name.lower() in ("label", "labels", "class")]
    labels += [name for name, feature in features.items() if isinstance(feature, dict) and "names" in feature]
    if not (images and labels):
        raise FileError(path, f"needs an `image` column of {{bytes, path}} and a `label`; it has {schema.names}")
    return images[0], labels[0], features.get(labels[0], {}).get("names")


def _unpack(path: Path, shard: pq.ParquetFile, column: str) -> tuple[Path, list[int]]:
    """The flat file of a shard's images, and each one's length."""
    status = path.stat()
    key = hashlib.sha256(os.fsencode(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:32]
    flat, index = cache_folder() / f"{key}.images", cache_folder() / f"{key}.json"
    flat.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(flat.with_suffix(".lock")):
        if not (flat.exists() and index.exists()):
            lengths = []
            with atomic_file(flat) as file:
                for batch in shard.iter_batches(batch_size=64, columns=[column], use_threads=False):
                    lengths += [file.write(image or b"") for image in batch.column(0).field("bytes").to_pylist()]
            write_json(index, lengths)
    return flat, read_json(index)


def _read_shard(path: Path) -> tuple[list[tuple[Sample, str]], list[str] | None, int]:
    """The labelled rows, the class names, and the number of rows without a label."""
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as shard:
        image, label, names = _columns(path, shard.schema_arrow)
        values = shard.read([label]).column(0).to_pylist()
        if all(value in (None, -1) for value in values):
            return [], names, len(values)
        flat, lengths = _unpack(path, shard, image)
    rows, offset, file = [], 0, str(flat)
    for row, (value, length) in enumerate(zip(values, lengths, strict=True)):
        if value not in (None, -1):
            if not isinstance(value, int | str) or (names and value not in range(len(names))):
                raise FileError(path, f"row {row}: the label {value!r} is not one class")
            sample = Sample(file, span=(offset, length), title=f"{path}#{row}")
            rows.append((sample, names[int(value)] if names else str(value)))
        offset += length
    return rows, names, len(values) - len(rows)


def read(given: Path) -> DataSet | None:
    root = given.parent if given.is_file() else given
    files = [given] if given.is_file() else [Path(file) for file in walk(root, (".parquet",), depth=2)]
    if not files or files[0].suffix.lower() != ".parquet":
        return None
    log.info("Parquet images are unpacked once into %s", cache_folder())
    rows: dict[str | None, list[tuple[Sample, str]]] = defaultdict(list)
    problems, listed = [], None
    with progress("reading Parquet", len(files)) as advance:
        for path in files:
            try:
                found, listed, unlabelled = _read_shard(path)
            except pa.ArrowException as error:
                raise FileError(path, f"cannot be read as Parquet ({error})") from None
            if found:
                words = re.split(r"[\W_]+", str(path.relative_to(root)))
                rows[next(filter(None, map(split_name, words)), None)] += found
            if unlabelled:
                problems.append(Problem(str(path), f"{unlabelled} rows have no label; not used"))
            advance()
    if None in rows and len(rows) > 1:
        raise FileError(root, "some Parquet files name their split and some do not; name them as train-00000.parquet")
    data = from_labels(root, "Parquet", rows, listed)
    data.named_classes = bool(listed) or not all(name.isdecimal() for name in data.classes)
    data.problems += problems
    return data
