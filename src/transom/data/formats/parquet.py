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
from transom.data.dataset import DataSet, Instance, Problem, Sample
from transom.data.discover.claims import CLASSES, OBJECTS, Claim, parsing
from transom.data.discover.names import some, split_name
from transom.data.discover.survey import Survey, grouped
from transom.data.labels.assemble import Entry, NamedObject, assemble, class_name
from transom.data.labels.box_forms import check_box_form
from transom.data.media.cache import cache_root, unpacked
from transom.data.tables.columns import several_columns
from transom.data.tables.rows import boxed_objects, class_key
from transom.errors import FileError

_USUAL = ("label", "labels", "class")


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


def _inner(feature: Any) -> dict[str, Any]:
    """What a list holds, in either of the ways that Hugging Face declares one."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    return _inner(feature.get("feature")) or feature if isinstance(feature, dict) else {}


def _features(schema: Any) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})


def _objects_column(schema: Any) -> str | None:
    return next((each.name for each in schema if re.search(r"[<,] ?(bbox|bboxes|boxes|box): ", str(each.type))), None)


def _columns(file: str, schema: Any, given: str | None) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the file has them."""
    inner = {name: _inner(each) for name, each in _features(schema).items()}
    names = {name: each["names"] for name, each in inner.items() if isinstance(each.get("names"), list)}
    if (objects := _objects_column(schema)) and given in (None, objects) and _image_columns(schema):
        parts = inner.get(objects, {})
        return _image_columns(schema)[0], objects, _inner(parts.get(class_key(parts) or "")).get("names")
    images, every = _image_columns(schema), some(schema.names, 30)
    others = [name for name in schema.names if name not in images]
    usual = [name for name in others if name.lower() in _USUAL]
    labels = [name for name in others if name == given] if given else usual[:1] or list(names) or others
    if not (images and labels):
        raise FileError(file, f"needs an `image` column of {{bytes, path}} and a `{given or 'label'}`; it has {every}")
    if len(labels) > 1:
        raise several_columns(file, labels)
    return images[0], labels[0], names.get(labels[0])


def _images(shard: Any, column: str) -> Iterator[bytes]:
    for batch in shard.iter_batches(batch_size=64, columns=[column], use_threads=False):
        yield from (image or b"" for image in batch.column(0).field("bytes").to_pylist())


def _name(label: Any, names: list[str] | None, file: str, place: str) -> str:
    if not (label in range(len(names)) if names else isinstance(label, int | str)):
        raise FileError(file, f"{place} is not a class or a list of classes; give --column with another")
    return class_name(names[label] if names else label, file)


def _objects(value: Any, names: list[str] | None, file: str, row: int) -> Iterator[NamedObject]:
    for each in boxed_objects(value) or ():
        x, y, width, height = map(float, each["bbox"])
        found = Instance(-1, (x, y, x + width, y + height), None, bool(each["iscrowd"]), each["area"], entry=row)
        yield _name(each["label"], names, file, f"row {row}: an object's label"), found


def _read_shard(survey: Survey, file: str, column: str | None) -> tuple[list[Entry], list[str] | None, int]:
    """The labelled rows, the class names, and the number of rows without a label."""
    with _opened(file) as shard:
        image, label, names = _columns(file, shard.schema_arrow, column)
        has_objects = label == _objects_column(shard.schema_arrow)
        values = shard.read([label]).column(0).to_pylist()
        if all(value in (None, -1) for value in values):
            return [], names, len(values)
        flat, spans = unpacked(cache_folder(), file, partial(_images, shard, image))
    entries, split = [], survey.split_named(file)
    for row, (value, span) in enumerate(zip(values, spans, strict=True)):
        sample = Sample(flat, span=span, title=f"{file}#{row}", label_file=file, entry=row, entry_unit="row")
        if has_objects and value is not None:
            with parsing(file, "Parquet"):
                entries.append(Entry(sample, split, objects=list(_objects(value, names, file, row))))
        elif value not in (None, -1):
            labels = value if isinstance(value, list) else [value]
            entries.append(
                Entry(sample, split, [_name(each, names, file, f"row {row}: its {label}") for each in labels])
            )
    return entries, names, len(values) - len(entries)


def _read(survey: Survey, files: list[str], column: str | None) -> DataSet:
    log.info("Parquet images are unpacked once into %s", cache_folder())
    entries, listed, problems = list[Entry](), list[str](), []
    with progress("reading Parquet", len(files)) as advance:
        for file in files:
            found, names, unlabelled = _read_shard(survey, file, column)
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
    data.problems += problems + check_box_form(list(data.samples()), "size", files[0])
    return data


def _claim(survey: Survey, files: list[str]) -> Claim | None:
    with _opened(files[0]) as shard:
        schema = shard.schema_arrow
    if survey.images and not _image_columns(schema):
        return None
    objects = _objects_column(schema)
    column = survey.column
    if objects and not column and survey.wanted == "classes":
        column = next((name for name in schema.names if name.lower() in _USUAL), None)
    kinds = OBJECTS if objects and column in (None, objects) else CLASSES
    return Claim("Parquet", kinds, files, partial(_read, survey, files, column), has_columns=True, alone=True)


def _config(survey: Survey, file: str) -> tuple[str, ...]:
    """The folders that a shard lies in, but for its split's, and what its name has before the split."""
    *folders, name = survey.tree.relative(file).split("/")
    before_split = re.match(r"(.*?)(?:train|val|test)|", name.lower())[1] or ""  # type: ignore[index]
    return *(folder for folder in folders if not split_name(folder)), before_split


def claims(survey: Survey) -> Iterator[Claim]:
    configs = grouped(survey.with_suffix(".parquet"), partial(_config, survey))
    yield from filter(None, (_claim(survey, files) for files in configs.values()))
