"""Data for finding anomalies: MVTec's layout, and a plain folder of good images."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import Claim, refused
from transom.data.discover.names import some, split_name
from transom.data.discover.survey import Survey, grouped, is_image
from transom.data.labels.assemble import place
from transom.data.labels.good_and_bad import ANOMALOUS, CLASSES, GOOD, is_bad, is_good
from transom.data.listing import folder_of, name_of, stem_of, text_name
from transom.data.media.mask_files import open_mask
from transom.errors import FileError
from transom.registry import LabelKind

_KINDS: tuple[LabelKind, ...] = ("anomalies",)
_MVTEC, _PLAIN = "MVTec", "plain images"
_MASK_FOLDERS = ("ground_truth", "groundtruth", "ground-truth")


def _data(survey: Survey, format: str, rows: list[tuple[Sample, str | None]]) -> DataSet:
    data = DataSet(Path(survey.root), "anomalies", format, list(CLASSES), {})
    place(survey, data, rows)
    return data


def _images(survey: Survey, folder: str) -> list[str]:
    return list(filter(is_image, survey.tree.under(folder)))


def _folders(survey: Survey, parent: str) -> list[str]:
    return [path for path, is_folder in survey.tree.listing(parent).items() if is_folder and _images(survey, path)]


def _kind_folders(survey: Survey, product: str) -> dict[str, str]:
    """Each `SPLIT/KIND` folder's split."""
    splits = {folder: split_name(name_of(folder)) for folder in _folders(survey, product)}
    return {kind: split for folder, split in splits.items() if split for kind in _folders(survey, folder)}


def _is_product(survey: Survey, folder: str) -> bool:
    """Training images that are all good, beside others to test on. For the task, some may be bad."""
    kinds = _kind_folders(survey, folder)
    trained = [is_good(name_of(kind)) for kind, split in kinds.items() if split == "train"]
    if survey.wanted == "anomalies" and survey.tree.child(folder, *_MASK_FOLDERS):
        return any(trained)
    return trained == [True] and len(kinds) > 1


def _add_mask(sample: Sample, mask: str) -> None:
    with open_mask(mask) as (image, orientation, _):
        sample.mask, sample.stated = mask, image.size if orientation > 4 else image.size[::-1]


def _read_product(survey: Survey, kinds: dict[str, str], masks: list[str]) -> DataSet:
    by_image = {(name_of(folder_of(mask)), stem_of(mask).removesuffix("_mask")): mask for mask in masks}
    rows, unmasked = list[tuple[Sample, str | None]](), []
    # Splits may repeat a file's name, and the masks are those of the test images.
    masked = "test" if "test" in kinds.values() else "val"
    for folder, split in kinds.items():
        for image in _images(survey, folder):
            kind = text_name(name_of(folder))
            rows.append((sample := Sample(image, GOOD if is_good(kind) else ANOMALOUS, subclass=kind), split))
            if masks and split == masked and sample.label == ANOMALOUS:
                if mask := by_image.get((name_of(folder), stem_of(image))):
                    _add_mask(sample, mask)
                else:
                    unmasked.append(image)
    data = _data(survey, _MVTEC, rows)
    if unmasked:
        cause = f"has no mask, as {len(unmasked)} defective images have none; pixel_auroc leaves them out"
        data.problems.append(Problem(unmasked[0], cause))
    return data


def _product_claim(survey: Survey, products: list[str]) -> Claim:
    if len(products) > 1:
        cause = f"holds several products, {some(map(survey.tree.relative, products))}; give one of them as DATA"
        return refused(_MVTEC, _KINDS, survey.labels, FileError(survey.root, cause))
    kinds, truth = _kind_folders(survey, products[0]), survey.tree.child(products[0], *_MASK_FOLDERS)
    masks = _images(survey, truth) if truth else []
    labels = [*kinds, *masks]
    return Claim(_MVTEC, _KINDS, labels, partial(_read_product, survey, kinds, masks), explains=labels)


def _read_plain(survey: Survey) -> DataSet:
    label = ANOMALOUS if is_bad(Path(survey.root).resolve().name) else GOOD
    return _data(survey, _PLAIN, [(Sample(image, label), survey.split_of(image)) for image in survey.images])


def claims(survey: Survey) -> Iterator[Claim]:
    if survey.given_labels:
        return
    good = (folder for folder in grouped(survey.images, folder_of) if is_good(name_of(folder)))
    parents = dict.fromkeys(folder_of(folder_of(folder)) for folder in good if survey.tree.holds(folder_of(folder)))
    if products := [folder for folder in parents if _is_product(survey, folder)]:
        yield _product_claim(survey, products)
    elif survey.wanted == "anomalies" and survey.images:
        yield Claim(_PLAIN, _KINDS, (), partial(_read_plain, survey), classes=CLASSES[:1])
