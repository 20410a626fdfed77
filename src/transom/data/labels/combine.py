"""Several readings as one data set, with classes matched by name."""

import os
from collections.abc import Sequence
from pathlib import Path

from transom.data.dataset import IGNORE, DataSet, Sample, same_name
from transom.data.discover.names import SPLITS, some
from transom.data.labels.masks import recode_masks
from transom.data.labels.views import can_serve, turn_into
from transom.errors import FileError
from transom.registry import LabelKind, task_for


def _shared_root(parts: Sequence[DataSet]) -> Path:
    roots = [part.root for part in parts]
    if len(set(roots)) == 1:
        return roots[0]
    try:
        return Path(os.path.commonpath([os.path.abspath(root) for root in roots]))  # noqa: PTH100
    except ValueError:  # they lie on different drives
        return roots[0]


def _shared_kind(parts: Sequence[DataSet], wanted: LabelKind | None) -> LabelKind:
    kinds = [part.kind for part in parts]
    if len(set(kinds)) == 1:
        return kinds[0]
    # Boxes can be read as tags, but nobody who mixes the two means that without saying so.
    if wanted or set(kinds) in ({"classes", "tags"}, {"boxes", "masks"}):
        return wanted or next(kind for kind in kinds if all(can_serve(other, kind) for other in kinds))
    other = next(part for part in parts if part.kind != kinds[0])
    raise FileError(
        other.root,
        f"holds {other.format} data for {task_for(other.kind)}, but {parts[0].root} holds {parts[0].format} data for "
        f"{task_for(kinds[0])}; give data of one kind, or a --task that both can serve",
    )


def _check_names(parts: Sequence[DataSet]) -> None:
    named, numbered = ([part for part in parts if part.named_classes == wanted] for wanted in (True, False))
    if named and numbered and not {*numbered[0].classes} <= {name for part in named for name in part.classes}:
        raise FileError(
            numbered[0].root,
            f"its {numbered[0].format} labels have only numbers for classes, which cannot be matched with the names "
            f"{some(named[0].classes)}; name them in a classes.txt beside those labels, one a line",
        )


def _shared_classes(parts: Sequence[DataSet]) -> list[str]:
    """Renumber each part's labels into one list."""
    if all(part.classes == parts[0].classes for part in parts) and not parts[0].mask_codes:
        return parts[0].classes
    # Other spellings are merged later, and said aloud; masks can be renumbered only here.
    key = same_name if parts[0].mask_codes else str
    names: dict[str, str] = {}
    for part in parts:
        for name in part.classes:
            names.setdefault(key(name), name)
    index = {name: label for label, name in enumerate(names)}
    if parts[0].mask_codes and len(names) > IGNORE:
        raise FileError(parts[0].root, f"has {len(names)} classes with the other data, and the limit for masks is 255")
    for part in parts:
        new = {old: index[key(name)] for old, name in enumerate(part.classes)}
        if part.mask_codes:
            recode_masks(part, new)
        elif any(old != label for old, label in new.items()):
            part.relabel(new)
    return list(names.values())


def _labels_of(sample: Sample) -> object:
    return sample.label, sample.tags, sample.mask, [each[:2] for each in sample.objects]


def _add_samples(data: DataSet, parts: Sequence[DataSet]) -> None:
    """An image that two parts hold counts once, with the labels of the part that has any."""
    chosen: dict[object, tuple[DataSet, Sample]] = {}
    rows, dropped = [], set()
    for part in parts:
        for split, samples in part.splits.items():
            for sample in samples:
                rows.append((split, sample))
                key = os.path.abspath(sample.file), sample.span  # noqa: PTH100
                owner, first = chosen.setdefault(key, (part, sample))
                if owner is part:
                    continue
                if sample.labels() and not first.labels():
                    chosen[key] = part, sample
                    dropped.add(id(first))
                elif not sample.labels() or _labels_of(first) == _labels_of(sample):
                    dropped.add(id(sample))
                else:
                    files = [each.label_file or each.mask or "its folder's name" for each in (first, sample)]
                    raise FileError(
                        sample.name, f"is labelled by both {files[0]} and {files[1]}; give only one of them"
                    )
    for name in SPLITS:
        if samples := [sample for split, sample in rows if split == name and id(sample) not in dropped]:
            data.splits[name] = samples


def _joined(texts: Sequence[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def combine(parts: Sequence[DataSet], wanted: LabelKind | None = None) -> DataSet:
    """The `parts` are used up."""
    if len(parts) == 1:
        return parts[0]
    kind = _shared_kind(parts, wanted)
    for part in parts:
        if part.kind != kind:
            turn_into(part, kind)
    _check_names(parts)
    formats = " and ".join(dict.fromkeys(name for part in parts for name in part.format.split(" and ")))
    data = DataSet(_shared_root(parts), kind, formats, _shared_classes(parts), {})
    data.named_classes = any(part.named_classes for part in parts)
    data.listed_classes = any(part.listed_classes for part in parts)
    data.mask_codes = {label: label for label in range(len(data.classes)) if parts[0].mask_codes}
    data.split_source = _joined([part.split_source for part in parts]) or None
    _add_samples(data, parts)
    unsplit = (part.without_val if "val" in part.splits else part.splits.get("train", []) for part in parts)
    without_val = {id(sample) for samples in unsplit for sample in samples}
    data.without_val = [sample for sample in data.splits.get("train", ()) if id(sample) in without_val]
    for split in data.splits:  # a file's own ids mean something only beside the others of that file
        owners = [part for part in parts if split in part.splits]
        if len(owners) == 1 and split in owners[0].category_ids:
            data.category_ids[split] = owners[0].category_ids[split]
        elif len(owners) > 1:
            for sample in data.splits[split]:
                sample.image_id = None
    for part in parts:
        data.problems += part.problems
        data.also_read += part.also_read
        data.unread += part.unread
        data.unused += part.unused
    data.read = {key: _joined([f"{part.root}: {part.read[key]}" for part in parts]) for key in parts[0].read}
    return data
