"""Taking in a labelled set, to correct it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from transom.console import log, progress
from transom.data.dataset import DataSet, Sample, same_name
from transom.data.discover.survey import NoLabels
from transom.data.formats.classes import class_folders
from transom.data.labels.masks import read_mask
from transom.data.listing import name_of, text_name
from transom.data.loading import announce_problems, load_for_training
from transom.data.media.scan import scan
from transom.data.reading import read_data
from transom.data.splits.memory import Memory
from transom.errors import FileError, InputError
from transom.files import write_atomically
from transom.registry import LabelKind
from transom.web.label.saving.labels import ImageLabel, Photo, digest
from transom.web.label.saving.record import HIDDEN
from transom.web.label.saving.store import Store


def own_labels(source: Path, kind: LabelKind | None, classes: Collection[str], memory: Memory) -> DataSet | None:
    """The labels that `source` already has, split as `train` would split them for a model with that `memory`.

    Folders that are not named as any of `classes` are only folders.
    """
    try:
        data = read_data(source, kind)
    except NoLabels:
        return None
    except InputError as error:
        log.warning("warning: no labels are taken from %s, since they cannot be read: %s", source, error)
        return None
    is_named = not classes or {*map(same_name, classes)} & {*map(same_name, data.classes)}
    if data.format == class_folders.FORMAT and not is_named:
        return None
    if data.kind == "outlines":
        mend = "give --task detect to correct their boxes, or --task segment to correct them as masks"
        raise FileError(source, f"has outlined objects, which the page cannot edit one by one; {mend}")
    for split in list(data.splits):
        scan(data, split, decoded=False)
    if "val" not in data.splits:
        with suppress(InputError):  # that it cannot be trained on may be just what is to be corrected
            trains = {each.name for each in load_for_training(source, data.kind, memory=memory).splits["train"]}
            samples = data.splits["train"]
            data.splits["train"] = [each for each in samples if each.name in trains]
            data.splits["val"] = [each for each in samples if each.name not in trains]
    return data


def _label_of(sample: Sample, data: DataSet, names: list[str]) -> ImageLabel:
    if data.kind == "masks":
        return ImageLabel.of_mask(read_mask(sample, data.mask_codes, data.colour_masks), names)
    if data.kind == "boxes":
        return ImageLabel.of_objects(sample.objects, names)
    return ImageLabel(classes=[names[index] for index in sample.labels()])


def take_in(data: DataSet, store: Store) -> None:
    """Copy its images and labels, each to its own split. A model's unchecked guesses stay behind."""
    announce_problems(data)
    # A class that is only a colour is called "#rrggbb", which a list of classes would read as a comment.
    names = [f"colour {name[1:]}" if name.startswith("#") else name for name in data.classes]
    names = [store.add_class(store.current_name(name)) for name in names]
    labelled = [(split, sample) for split, samples in data.splits.items() for sample in samples if not sample.guessed]
    unpacked, taken = store.folder / HIDDEN / "unpacked", 0
    with progress("taking in labels", len(labelled)) as advance:
        for split, sample in labelled:
            image, label = digest(content := sample.content()), _label_of(sample, data, names)
            if image not in store.entries and (label.classes or not label.runs):
                if sample.span:  # one of many in a file
                    write_atomically(unpacked, content)
                file, name = str(unpacked) if sample.span else sample.file, text_name(name_of(sample.name))
                store.save(Photo(image, file, name, sample.shape, split), label, None, "imported")
                taken += 1
            advance()
    unpacked.unlink(missing_ok=True)
    log.info("took %d of %d labelled images (%s) into %s", taken, len(labelled), data.format, store.folder)
    if data.format == class_folders.FORMAT:
        log.info("if those folders are not classes, give --ignore-labels and another --out")
