"""Which images train and which validate, for a run that starts from the one model of a `Split`."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from transom.data.dataset import Problem
from transom.data.splits.copies import components, links_by
from transom.data.splits.holdout import Holdout, ranks_of
from transom.data.splits.memory import among
from transom.data.splits.split import Split
from transom.errors import FileError

ALL_GUESSED = (
    "all its labels are a model's guesses, which never validate; correct some, or accept them with `transom confirm`"
)
SEARCH_ALL_UP_TO = 5_000  # past this many images, only those that may be scored are searched for copies
_MOST_UNLABELLED = 300


class _Sides(NamedTuple):
    held: np.ndarray  # kept from training
    scored: np.ndarray  # those of them that validate
    seen: np.ndarray  # trained on, now or before, or belonging with an image that is


def _units(split: Split, pool: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, bool]:
    """A number for what must stay on one side, and whether look-alikes were too many for that."""
    copies, count = split.copies, len(split.copies.identities)
    groups = (None if by_time else sample.group for sample, by_time in zip(split.samples, cut.tolist(), strict=True))
    links = copies.same + copies.named + links_by(groups)
    alike = [(a, b) for a, b in copies.alike if not (cut[a] and cut[b])]
    units = split.present(components(count, links + alike))
    if not alike:
        return units, False
    labels = [sample.label for sample in split.pick(pool)]
    sizes, totals = Counter(zip(units[pool].tolist(), labels, strict=True)), Counter(labels)
    too_large = {unit for (unit, label), size in sizes.items() if 2 * size > totals[label]}
    kept = [(a, b) for a, b in alike if units[a] not in too_large]
    return split.present(components(count, links + kept)), len(kept) < len(alike)


def _draw(split: Split, pool: np.ndarray, seed: int, pretrained_too: bool = False) -> np.ndarray:
    """The images of `pool` that are kept from training. They are drawn again until all their copies are known."""
    chosen, data = split.nothing.copy(), split.data
    if not pool.any():
        return chosen
    holdout = Holdout(split.pick(pool), split.identities["checksum"][pool], seed)
    while True:
        known, cut, late = split.known(), split.nothing.copy(), split.nothing.copy()
        trained = known.trained | split.with_copies((split.names == "train") & ~pool)
        cut[pool], late[pool] = holdout.cut_by_time(trained[pool], known.held[pool])
        barred = trained | (~late & (cut if pretrained_too else cut | known.pretrained))
        units, crowded = _units(split, pool, cut)
        # A model that knows its validation images only by their digests keeps them, whatever they belong with.
        old = split.present(split.listed[0].by_digest) & pool
        units[old] = units.max() + 1 + np.arange(old.sum())
        for every_class in (True,) if data.one_class_each else (True, False):
            chosen[pool] = holdout.choose(units[pool], (known.held | late)[pool], barred[pool], every_class)
            if (chosen & ~split.guessed).any():
                break
        if not split.search(chosen):
            break
    if crowded:
        cause = "many of its images are near copies of each other, so the val score flatters; add different images"
        data.problems.append(Problem(str(data.root), cause))
    return chosen


def _why_none(split: Split, named_groups: bool) -> str:
    if split.guessed.all():
        return ALL_GUESSED
    if split.known().trained[~split.guessed].all():
        return (
            "the starting model has trained on all its checked images, so none can validate; label some new "
            "images, or start from a model that has not seen them"
        )
    if (groups := {sample.group for sample in split.samples} - {None}) or named_groups:
        return (
            f"has too few groups ({len(groups)}) to keep one from training and still train on each class; add "
            "images of other groups, or a val split, or give --group '(.*)' to split it image by image"
        )
    return "has too few different images to set any aside; add more, or a val split"


def _new_sides(split: Split, seed: int, named_groups: bool) -> _Sides:
    given, listed = split.names == "val", split.listed[0]
    split.search(listed.validation | listed.by_digest)
    split.search(given | (len(given) <= SEARCH_ALL_UP_TO))

    def seen(held: np.ndarray) -> np.ndarray:
        rows = split.with_copies(~held) | split.known().trained
        return split.with_groups(rows) if named_groups and given.any() else rows

    def usable(held: np.ndarray) -> np.ndarray:
        return held & ~seen(held) & ~split.known().pretrained & ~split.guessed

    pool = split.open_to_validation(given, usable(given))
    held = given | _draw(split, pool, seed)
    if not (scored := usable(held)).any():
        # With nothing better, a score that flatters can still pick among the steps of a run.
        held = given if given.any() else _draw(split, pool, seed, pretrained_too=True)
        scored = held & ~split.guessed & ~split.known().trained
    if not scored.any():
        raise FileError(split.data.root, _why_none(split, named_groups))
    return _Sides(held, scored, seen(held))


def _sides_as_before(split: Split) -> _Sides:
    """For a run that has begun. Files that it does not know stay, to be refused by their names."""
    given = split.names == "val"
    split.search(given | split.known().own)
    known, trained = split.known(), split.present(split.listed[0].trained)
    if not len(split.memories[0].trained):  # it began before runs left anything out
        held = given if given.any() else known.own
        return _Sides(held, held, split.nothing)
    scored = (known.own | (given & ~trained & ~known.pretrained)) & ~split.guessed
    return _Sides(known.own | given, scored, trained)


def make_validation(split: Split, seed: int, named_groups: bool, resumed: bool) -> None:
    """Give the data its "train" and "val", and what to remember."""
    sides = _sides_as_before(split) if resumed else None
    if sides is None or not sides.scored.any() or sides.held.all():
        sides = _new_sides(split, seed, named_groups)
    (held, scored, seen), data, pretrained = sides, split.data, split.known().pretrained
    split.keep("val", scored, held, seen, pretrained)
    data.splits["train"], data.set_aside = split.pick(~held), int((scored & (split.names == "train")).sum())
    waiting = held & split.guessed & ~seen & ~pretrained
    photos = split.copies.photos()
    earlier = split.listed[0].validation & ~np.isin(photos, split.present(photos)[seen])
    validation = np.concatenate([split.copies.identities[earlier], split.identities[scored | waiting]])
    data.seen = split.memories[0].after(split.identities[~held | (seen & ~scored)], validation)
    if split.holds_digests():  # the identities now say all that they said
        data.seen["held_out"] = []


def spare_validation(split: Split, seed: int, hold_out: bool) -> None:
    """For photos without labels: keep those that validate out of "train". With `hold_out`, they are the "val"."""
    data, memory = split.data, split.memories[0]
    split.search(split.listed[0].validation | split.listed[0].by_digest)
    known = split.known()
    held = split.with_copies(known.held)
    if hold_out and (not held.any() or held.all()):
        order = np.lexsort((ranks_of(split.identities["checksum"], seed), known.trained))
        held = np.isin(np.arange(len(order)), order[: min(_MOST_UNLABELLED, max(1, len(order) // 10))])
        split.search(held)
        held = split.with_copies(held)
        if held.all():
            raise FileError(data.root, "has too few different photos to set any aside; add more")
    data.splits = {"train": split.pick(~held)}
    if hold_out:
        data.splits["val"] = split.pick(held)
    trained = split.identities[~held]
    data.seen = memory.after(trained, memory.validation[~among(memory.validation, trained)])
