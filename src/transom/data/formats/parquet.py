"""Parquet in Hugging Face's image layout.

Parquet cannot give one row without decoding its whole group, which shuffled training would do for every image. So the
images are streamed once into a flat file in the cache folder, and read from there by offset.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from transom.console import log, progress
from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import CLASSES, Claim
from transom.data.discover.names import some, split_name
from transom.data.discover.survey import Survey, grouped
from transom.data.labels.assemble import Entry, assemble, class_name
from transom.data.media.cache import cache_root, unpacked
from transom.data.tables.columns import several_columns
from transom.errors import FileError


def cache_folder() -> Path:
    return cache_root() / "parquet"


@contextmanager
def _opened(file: str) -> Iterator[Any]:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            yield shard
    except pa.ArrowException as error:
        raise FileError(file, f"cannot be read as Parquet ({error}); download it again") from None


def _image_columns(schema: Any) -> list[str]:
    return [each.name for each in schema if any(part.name == "bytes" for part in getattr(each.type, "fields", ()))]


def _columns(file: str, schema: Any, given: str | None) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the file has them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    inner = {name: each.get("feature", each) for name, each in features.items() if isinstance(each, dict)}
    names = {name: each["names"] for name, each in inner.items() if "names" in each}
    images, every = _image_columns(schema), some(schema.names, 30)
    others = [name for name in schema.names if name not in images]
    usual = [name for name in others if name.lower() in ("label", "labels", "class")]
    labels = [name for name in others if name == given] if given else usual[:1] or list(names) or others
    if not (images and labels):
        raise FileError(file, f"needs an `image` column of {{bytes, path}} and a `{given or 'label'}`; it has {every}")
    if len(labels) > 1:
        raise several_columns(file, labels)
    return images[0], labels[0], names.get(labels[0])


def _images(shard: Any, column: str) -> Iterator[bytes]:
    for batch in shard.iter_batches(batch_size=64, columns=[column], use_threads=False):
        yield from (image or b"" for image in batch.column(0).field("bytes").to_pylist())


def _read_shard(survey: Survey, file: str) -> tuple[list[Entry], list[str] | None, int]:
    """The labelled rows, the class names, and the number of rows without a label."""
    with _opened(file) as shard:
        image, label, names = _columns(file, shard.schema_arrow, survey.column)
        values = shard.read([label]).column(0).to_pylist()
        if all(value in (None, -1) for value in values):
            return [], names, len(values)
        flat, spans = unpacked(cache_folder(), file, partial(_images, shard, image))
    entries, split = [], survey.split_named(file)
    for row, (value, span) in enumerate(zip(values, spans, strict=True)):
        if value not in (None, -1):
            labels = value if isinstance(value, list) else [value]
            if not all(each in range(len(names)) if names else isinstance(each, int | str) for each in labels):
                raise FileError(
                    file, f"row {row}: its {label} is not a class or a list of classes; give --column with another"
                )
            sample = Sample(flat, span=span, title=f"{file}#{row}", label_file=file, entry=row, entry_unit="row")
            entries.append(Entry(sample, split, [class_name(names[each] if names else each, file) for each in labels]))
    return entries, names, len(values) - len(entries)


def _read(survey: Survey, files: list[str]) -> DataSet:
    log.info("Parquet images are unpacked once into %s", cache_folder())
    entries, listed, problems = list[Entry](), list[str](), []
    with progress("reading Parquet", len(files)) as advance:
        for file in files:
            found, names, unlabelled = _read_shard(survey, file)
            entries += found
            known = set(listed)  # shards may list their classes differently, and one list may repeat a name
            listed += [name for each in names or () if (name := class_name(each, file)) not in known]
            if unlabelled:
                problems.append(Problem(file, f"{unlabelled} rows have no label; not used"))
            advance()
    if len(splits := {entry.split for entry in entries}) > 1 and None in splits:
        raise FileError(
            survey.root, "some Parquet files name their split and some do not; name them as train-00000.parquet"
        )
    data = assemble(survey, "Parquet", entries, listed=listed)
    data.named_classes = bool(listed) or not all(name.isdecimal() for name in data.classes)
    data.problems += problems
    return data


def _holds_images(file: str) -> bool:
    with _opened(file) as shard:
        return bool(_image_columns(shard.schema_arrow))


def _config(survey: Survey, file: str) -> tuple[str, ...]:
    """The folders that a shard lies in, but for its split's, and what its name has before the split."""
    *folders, name = survey.relative(file).split("/")
    before_split = re.match(r"(.*?)(?:train|val|test)|", name.lower())[1] or ""  # type: ignore[index]
    return *(folder for folder in folders if not split_name(folder)), before_split


def claims(survey: Survey) -> Iterator[Claim]:
    configs = grouped(survey.with_suffix(".parquet"), partial(_config, survey))
    for files in configs.values():
        if not survey.images or _holds_images(files[0]):
            yield Claim("Parquet", CLASSES, files, partial(_read, survey, files), has_columns=True, alone=True)
