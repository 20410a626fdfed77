"""Which images some models may be scored on."""

from collections.abc import Callable

import numpy as np

from transom.console import log
from transom.data.dataset import DataSet
from transom.data.splits.split import Split, too_few
from transom.errors import unknown

_MISTAKEN = 0.1  # no more than this share of a fixed camera's new frames passes for remembered ones


def _has_validation_photos(split: Split) -> bool:
    """Whether a model was validated on any of the images."""
    split.search(np.any([listed.validation for listed in split.listed], 0))
    return any((known.held | known.own).any() for known in map(split.known, range(len(split.memories))))


def seen_by_any(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The images that any model has trained on, and those that its shipped weights were fitted on."""
    listed = split.present(np.any([each.trained for each in split.listed], 0))
    split.search(~listed | split.present(np.all([each.validation for each in split.listed], 0)))
    trained, models = listed, list(map(split.known, range(len(split.memories))))
    for known, own_list in zip(models, split.listed, strict=True):
        groups = split.with_groups(split.present(own_list.trained)) | split.with_groups(known.trained, _MISTAKEN)
        groups |= split.with_augmented(known.trained)
        # Where the user has split the data, that split decides which groups lie on both sides.
        trained = trained | (np.where(split.names == "train", groups, known.trained) & ~known.own)
    return trained, np.any([known.pretrained for known in models], 0)


def _draws_on_training(split: Split) -> bool:
    """Whether training added images to this validation split."""
    usable = ~np.any(seen_by_any(split), 0) & ~split.guessed
    return bool(split.data.without_val) or too_few(usable, split.names == "val")


def _keep_unseen(split: Split, name: str) -> None:
    """Make the split `name` of all the images that no model has trained on, and that a person has checked."""
    trained, pretrained = seen_by_any(split)
    usable, given = ~trained & ~pretrained & ~split.guessed, split.names == name
    wanted = given | split.open_to_validation(given, given & usable)
    scored = wanted & usable
    if not scored.any():  # training had nothing better either
        scored = ~split.guessed & np.all([split.known(model).own for model in range(len(split.memories))], 0)
    if (train := split.names == "train").any():
        split.data.splits["train"] = split.pick(train & ~scored)
    split.keep(name, scored, wanted, trained, pretrained)


def choose_scored(data: DataSet, wanted: str | None, split_of: Callable[..., Split], validated: bool) -> str:
    """Leave only unseen images in the split to score, and give its name.

    `split_of` gives the `Split` of the splits that it is named. `validated` says that a model remembers such photos.
    """
    may_be_in_train = validated and "train" in data.splits
    # Images that were set aside from an anomaly model's training are all good, so they cannot show how it does.
    order = ("test", "val", "train") if data.kind == "anomalies" else ("val", "test", "train")
    name = wanted or next((name for name in order if name in data.splits), "val")
    asks_for_made_split = wanted in ("val", "train") if wanted else name != order[0]
    if may_be_in_train and "val" not in data.splits and asks_for_made_split:
        split = split_of("train")
        if _has_validation_photos(split):
            _keep_unseen(split, "val")
            if wanted != "train":
                return "val"
            data.left_out.clear()
            log.warning("warning: the train split holds the images that were trained on, so its score flatters")
            return "train"
    if name not in data.splits:
        raise unknown("split", name, data.splits)
    split = split_of(name)
    if wanted == "train":
        if trained := int(np.any(seen_by_any(split), 0).sum()):
            log.warning("warning: %d of these images were trained on, so the score flatters", trained)
        return name
    if name == "val" and may_be_in_train and _draws_on_training(split):
        split = split_of("train", "val")
    _keep_unseen(split, name)
    if name == "train" and data.splits[name]:
        log.info("no validation split: scoring %s%d images", "" if data.left_out else "all ", len(data.splits[name]))
    return name
