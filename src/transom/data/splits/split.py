"""Which images train and which are scored, given what the models have seen."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Problem
from transom.data.splits.copies import Copies, components, links_by
from transom.data.splits.groups import group_by_motion
from transom.data.splits.holdout import Holdout, ranks_of
from transom.data.splits.memory import Memory, among, distinct
from transom.errors import FileError

ALL_GUESSED = (
    "all its labels are a model's guesses, which never validate; correct some, or accept them with `transom confirm`"
)
SEARCH_ALL_UP_TO = 5_000  # past this many images, only those that may be scored are searched for copies
_FEW_GROUPS, _STRETCHES = 10, 5  # with fewer groups, an interval resamples this many stretches of each video


class _Known(NamedTuple):
    """What one model has seen of the images, as masks."""

    trained: np.ndarray
    pretrained: np.ndarray  # the shipped weights that it derives from were fitted on them
    held: np.ndarray  # its validation photos
    own: np.ndarray  # the very files that it was validated on


def _too_few(usable: np.ndarray, given: np.ndarray) -> bool:
    """Whether a `given` validation split is missing, or has lost most of its images."""
    return not given.any() or bool(2 * usable.sum() < given.sum())


class Split:
    """The images of the splits that `identities` has. Every mask has an entry for each of them, in that order."""

    def __init__(self, data: DataSet, identities: Mapping[str, np.ndarray], memories: Sequence[Memory]) -> None:
        self.data, self.memories = data, memories
        self.samples = [sample for name in identities for sample in data.splits[name]]
        self.names = np.repeat(list(identities), [len(rows) for rows in identities.values()])
        self.identities = np.concatenate(list(identities.values()))
        self.guessed = np.array([sample.guessed for sample in self.samples])
        self.nothing = np.zeros(len(self.samples), bool)
        remembered = distinct(*(memory.everything() for memory in memories))
        absent = remembered[~among(remembered, self.identities)]
        self.copies = Copies(self.samples, np.concatenate([self.identities, absent]), data.bands)
        self._digests = [memory.held_by_digest(self.samples) for memory in memories]
        self._listed = [
            [among(self.copies.identities, rows) for rows in (memory.trained, memory.pretrained, memory.validation)]
            for memory in memories
        ]
        group_by_motion(self.samples, self.identities["look"])

    def _search(self, wanted: np.ndarray) -> bool:
        return self.copies.search(np.pad(wanted, (0, len(self.copies.identities) - len(wanted))))

    def _with_copies(self, rows: np.ndarray) -> np.ndarray:
        """From a mask of the images, or of the remembered photos too, to one of all that are the same photos."""
        photos = self.copies.photos()
        return np.isin(photos, photos[: len(rows)][rows])

    def _with_groups(self, rows: np.ndarray) -> np.ndarray:
        groups = {sample.group for sample in compress(self.samples, rows)} - {None}
        return rows | np.array([sample.group in groups for sample in self.samples]) if groups else rows

    def _is_own_data(self, model: int) -> bool:
        """Whether this is the data of a model that knows only the files that it did not train on."""
        return bool(2 * self._digests[model].sum() > len(self.memories[model].held_out))

    def _known(self, model: int = 0) -> _Known:
        count, listed, by_digest = len(self.samples), self._listed[model], self._digests[model]
        trained, pretrained, held = (self._with_copies(rows)[:count] for rows in listed)
        if self._is_own_data(model):  # it may have trained on all the rest
            trained |= ~self._with_copies(by_digest)[:count] & (self.names == "train")
        return _Known(trained, pretrained, (held | by_digest) & ~trained, listed[2][:count] | by_digest)

    def _open_to_validation(self, given: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The training images that validation draws on, beside the `usable` ones of the `given` validation split."""
        if _too_few(usable, given):
            return self.names == "train"
        unsplit = set(map(id, self.data.without_val))
        return np.array([id(sample) in unsplit for sample in self.samples]) if unsplit else self.nothing

    def _units(self, pool: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, bool]:
        """A number for what must stay on one side, and whether look-alikes were too many for that."""
        copies, count = self.copies, len(self.copies.identities)
        links = copies.same + copies.named
        links += links_by(None if by_time else s.group for s, by_time in zip(self.samples, cut.tolist(), strict=True))
        alike = [(a, b) for a, b in copies.alike if not (cut[a] and cut[b])]
        units = components(count, links + alike)[: len(pool)]
        if not alike:
            return units, False
        labels = [sample.label for sample in compress(self.samples, pool)]
        sizes, totals = Counter(zip(units[pool].tolist(), labels, strict=True)), Counter(labels)
        too_large = {unit for (unit, label), size in sizes.items() if 2 * size > totals[label]}
        kept = [(a, b) for a, b in alike if units[a] not in too_large]
        return components(count, links + kept)[: len(pool)], len(kept) < len(alike)

    def _draw(self, pool: np.ndarray, seed: int, pretrained_too: bool = False) -> np.ndarray:
        """The images of `pool` that are kept from training."""
        chosen, rows = self.nothing.copy(), np.flatnonzero(pool)
        if not len(rows):
            return chosen
        holdout = Holdout(list(compress(self.samples, pool)), self.identities["checksum"][rows], seed)
        while True:
            known, cut = self._known(), self.nothing.copy()
            trained = known.trained | self._with_copies((self.names == "train") & ~pool)[: len(pool)]
            barred = trained if pretrained_too else trained | known.pretrained
            cut[rows], late = holdout.cut_by_time(trained[rows], known.held[rows])
            barred = barred | cut
            barred[rows[late]] = trained[rows[late]]
            units, crowded = self._units(pool, cut)
            # A model that knows its validation images only by their digests keeps them, whatever they belong with.
            old = self._digests[0] & pool
            units[old] = units.max() + 1 + np.arange(old.sum())
            for every_class in (True,) if self.data.one_class_each else (True, False):
                chosen[rows] = holdout.choose(units[rows], known.held[rows] | late, barred[rows], every_class)
                if (chosen & ~self.guessed).any():
                    break
            if not self._search(chosen):
                break
        if crowded:
            cause = "many of its images are near copies of each other, so the val score flatters; add different images"
            self.data.problems.append(Problem(str(self.data.root), cause))
        return chosen

    def _sides(self, seed: int, named_groups: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The images that are kept from training, those of them that are scored, and those that count as trained on."""
        given, train = self.names == "val", self.names == "train"
        self.copies.search(self._listed[0][2])
        self._search(given | self._digests[0] | (len(given) <= SEARCH_ALL_UP_TO))

        def seen(trains: np.ndarray) -> np.ndarray:
            rows = self._with_copies(trains)[: len(trains)] | self._known().trained
            return self._with_groups(rows) if named_groups and given.any() else rows

        def usable(rows: np.ndarray, trains: np.ndarray) -> np.ndarray:
            return rows & ~seen(trains) & ~self._known().pretrained & ~self.guessed

        pool = self._open_to_validation(given, usable(given, train))
        held = given | self._draw(pool, seed)
        if (scored := usable(held, ~held)).any():
            return held, scored, seen(~held)
        # With nothing better, a score that flatters can still pick among the steps of a run.
        held = given if given.any() else self._draw(pool, seed, pretrained_too=True)
        scored = held & ~self.guessed & ~self._known().trained
        if not scored.any():
            raise FileError(self.data.root, self._why_none(named_groups))
        return held, scored, seen(~held)

    def _why_none(self, named_groups: bool) -> str:
        checked = ~self.guessed
        if not checked.any():
            return ALL_GUESSED
        if self._known().trained[checked].all():
            return (
                "the starting model has trained on all its checked images, so none can validate; label some new "
                "images, or start from a model that has not seen them"
            )
        if named_groups or any(sample.group for sample in self.samples):
            groups = {sample.group for sample in self.samples} - {None}
            return (
                f"has too few groups ({len(groups)}) to keep one from training and still train on each class; add "
                "images of other groups, or a val split, or give --group '(.*)' to split it image by image"
            )
        return "has too few different images to set any aside; add more, or a val split"

    def _sides_as_before(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `_sides`, for a run that has begun. Files that it does not know stay, to be refused by their names."""
        given, count = self.names == "val", len(self.samples)
        self._search(given | self._known().own)
        known, trained = self._known(), self._listed[0][0][:count]
        if not len(self.memories[0].trained):  # it began before runs left anything out
            held = given if given.any() else known.own
            return held, held, self.nothing
        scored = (known.own | (given & ~trained & ~known.pretrained)) & ~self.guessed
        return known.own | given, scored, trained

    def make_validation(self, seed: int, named_groups: bool, resumed: bool) -> None:
        """Give the data its "train" and "val", and what to remember."""
        held, scored, trained = self._sides_as_before() if resumed else (self.nothing,) * 3
        if not scored.any() or held.all():
            held, scored, trained = self._sides(seed, named_groups)
        pretrained = self._known().pretrained
        self._keep("val", scored, held, trained, pretrained)
        self.data.splits["train"] = list(compress(self.samples, ~held))
        waiting = held & self.guessed & ~trained & ~pretrained
        earlier = self._listed[0][2] & ~self._with_copies(trained)
        validation = np.concatenate([self.copies.identities[earlier], self.identities[scored | waiting]])
        seen = self.memories[0].after(self.identities[~held | (trained & ~scored)], validation)
        # Once the data behind those digests is known by its identities, they have no more to say.
        self.data.seen = seen | {"held_out": []} if self._is_own_data(0) else seen
        self.data.set_aside = int((scored & (self.names == "train")).sum())

    def spare_validation(self, seed: int, hold_out: bool) -> None:
        """For photos without labels: keep those that validate out of "train". With `hold_out`, they are the "val"."""
        self.copies.search(self._listed[0][2])
        self._search(self._digests[0])
        known, memory = self._known(), self.memories[0]
        held = self._with_copies(known.held)[: len(self.samples)]
        if hold_out and (not held.any() or held.all()):
            order = np.lexsort((ranks_of(self.identities["checksum"], seed), known.trained))
            held = np.isin(np.arange(len(order)), order[: min(300, max(1, len(order) // 10))])
            self._search(held)
            held = self._with_copies(held)[: len(held)]
            if held.all():
                raise FileError(self.data.root, "has too few different photos to set any aside; add more")
        self.data.splits = {"train": list(compress(self.samples, ~held))}
        if hold_out:
            self.data.splits["val"] = list(compress(self.samples, held))
        validation = memory.validation[~among(memory.validation, self.identities[~held])]
        self.data.seen = memory.after(self.identities[~held], validation)

    def found_validation(self) -> bool:
        """Whether a model was validated on any of the images."""
        self.copies.search(np.any([listed[2] for listed in self._listed], 0))
        return any((known.held | known.own).any() for known in map(self._known, range(len(self.memories))))

    def _unusable(self) -> tuple[np.ndarray, np.ndarray]:
        """The images that any model has trained on, and those that its shipped weights were fitted on."""
        listed = np.any([lists[0][: len(self.samples)] for lists in self._listed], 0)
        own = np.all([lists[2][: len(self.samples)] for lists in self._listed], 0)
        self._search(~listed | own)
        trained, models = listed, list(map(self._known, range(len(self.memories))))
        for known in models:
            # Where the user has split the data, that split decides which groups lie on both sides.
            with_groups = np.where(self.names == "train", self._with_groups(known.trained), known.trained)
            trained = trained | (with_groups & ~known.own)
        return trained, np.any([known.pretrained for known in models], 0)

    def draws_on_training(self) -> bool:
        """Whether training added images to this validation split."""
        trained, pretrained = self._unusable()
        return bool(self.data.without_val) or _too_few(~trained & ~pretrained & ~self.guessed, self.names == "val")

    def keep_unseen(self, name: str) -> None:
        """Make the split `name` of all the images that no model has trained on, and that a person has checked."""
        trained, pretrained = self._unusable()
        usable, given = ~trained & ~pretrained & ~self.guessed, self.names == name
        wanted = given | self._open_to_validation(given, given & usable)
        scored = wanted & usable
        if not scored.any():  # training had nothing better either
            scored = ~self.guessed & np.all([self._known(model).own for model in range(len(self.memories))], 0)
        if (train := self.names == "train").any():
            self.data.splits["train"] = list(compress(self.samples, train & ~scored))
        self._keep(name, scored, wanted, trained, pretrained)

    def count_trained(self) -> int:
        return int(np.any(self._unusable(), 0).sum())

    def count_kept(self) -> int:
        """How many validation images the starting model was validated on."""
        scored, known = set(map(id, self.data.splits["val"])), self._known()
        return sum(id(sample) in scored for sample in compress(self.samples, known.held))

    def _keep(
        self, name: str, scored: np.ndarray, wanted: np.ndarray, trained: np.ndarray, pretrained: np.ndarray
    ) -> None:
        """Make the split `name` of the `scored` images, and count why the others that were `wanted` are not in it."""
        data, left = self.data, wanted & ~scored
        data.splits[name] = list(compress(self.samples, scored))
        if (scored & (self.names != name)).any():
            both = (scored & (self.names == name)).any()
            ids = [data.category_ids.get(each, {}) for each in ("train", name)]
            data.category_ids[name] = ids[0] | ids[1]
            for sample in data.splits[name] if both else ():  # two label files may give out the same ids
                sample.image_id = None
        for reason, rows in (("guessed", self.guessed), ("trained", trained), ("pretrained", pretrained)):
            if (left & rows).any():
                data.left_out[reason] = int((left & rows).sum())
            left &= ~rows
        if flattering := int((scored & (trained | pretrained)).sum()):
            cause = f"has no unseen image to score, so the score flatters: {flattering} scored images were trained on"
            data.problems.append(Problem(str(data.root), f"{cause}, here or for the shipped weights; add new images"))
        self._name_groups(scored)

    def _name_groups(self, scored: np.ndarray) -> None:
        """Give each scored image the `group` by which an interval resamples it."""
        rows, copies = np.flatnonzero(scored).tolist(), self.copies
        links = copies.same + copies.named + links_by(sample.group for sample in self.samples)
        units, members = components(len(copies.identities), links), defaultdict(list)
        for row in rows:
            members[units[row]].append(self.samples[row])
        for samples in members.values():
            name = next((sample.group for sample in samples if sample.group), samples[0].name)
            by_time = len(members) < _FEW_GROUPS and all(sample.frame is not None for sample in samples)
            for place, sample in enumerate(sorted(samples, key=lambda sample: sample.frame or 0)):
                if by_time:
                    sample.group = f"{name}, stretch {place * _STRETCHES // len(samples) + 1}"
                elif len(samples) > 1:
                    sample.group = name
