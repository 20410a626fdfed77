"""A data set's images, set against what some models have seen. `validation` and `unseen` choose among them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.splits.copies import Copies, components, links_by
from transom.data.splits.groups import group_by_motion
from transom.data.splits.memory import Memory, among, distinct

_FEW_GROUPS, _STRETCHES = 10, 5  # with fewer groups, an interval resamples this many stretches of each video


class Remembered(NamedTuple):
    """The very files that a model's memory lists."""

    trained: np.ndarray
    pretrained: np.ndarray  # the shipped weights that it derives from were fitted on them
    validation: np.ndarray
    by_digest: np.ndarray  # validation files that are in its `held_out`


class Known(NamedTuple):
    """The photos that a model has seen, with those of their copies that have been searched for."""

    trained: np.ndarray
    pretrained: np.ndarray
    held: np.ndarray  # its validation photos
    own: np.ndarray  # the very files that it was validated on


def too_few(usable: np.ndarray, given: np.ndarray) -> bool:
    """Whether a `given` validation split is missing, or has lost most of its images."""
    return not given.any() or bool(2 * usable.sum() < given.sum())


class Split:
    """The images of the splits that `identities` has, and after them the remembered photos that are not among those.

    A mask has an entry for each image. Those of `listed` go on over the absent photos, and methods take either kind.
    """

    def __init__(self, data: DataSet, identities: Mapping[str, np.ndarray], memories: Sequence[Memory]) -> None:
        self.data, self.memories = data, memories
        self.samples = [sample for name in identities for sample in data.splits[name]]
        self.names = np.repeat(list(identities), [len(rows) for rows in identities.values()])
        self.identities = np.concatenate(list(identities.values()))
        self.guessed = np.array([sample.guessed for sample in self.samples])
        self.nothing = np.zeros(len(self.samples), bool)
        remembered = distinct(*(memory.everything() for memory in memories))
        everything = np.concatenate([self.identities, remembered[~among(remembered, self.identities)]])
        self.copies = Copies(self.samples, everything, data.bands)
        self.listed = [
            Remembered(
                among(everything, memory.trained),
                among(everything, memory.pretrained),
                among(everything, memory.validation),
                self._padded(memory.held_by_digest(self.samples)),
            )
            for memory in memories
        ]
        group_by_motion(self.samples, self.identities["look"])

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, (0, len(self.copies.identities) - len(rows)))

    def present(self, rows: np.ndarray) -> np.ndarray:
        return rows[: len(self.samples)]

    def pick(self, rows: np.ndarray) -> list[Sample]:
        return list(compress(self.samples, rows))

    def search(self, wanted: np.ndarray) -> bool:
        """Find the copies of the `wanted` rows, and say whether any was yet to be searched."""
        return self.copies.search(self._padded(wanted))

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """The images that are the same photos as `rows`."""
        photos = self.copies.photos()
        return np.isin(self.present(photos), photos[self._padded(rows)])

    def with_augmented(self, rows: np.ndarray) -> np.ndarray:
        """The images that are the same photos as `rows`, or that their names show to be made from them."""
        kin = self.present(components(len(self.copies.identities), self.copies.same + self.copies.named))
        return np.isin(kin, kin[rows])

    def with_groups(self, rows: np.ndarray, share: float = 0) -> np.ndarray:
        """`rows`, and all of each group that has more than that `share` among them."""
        found, sizes = (Counter(sample.group for sample in each) for each in (self.pick(rows), self.samples))
        groups = {group for group, count in found.items() if group is not None and count > share * sizes[group]}
        return rows | np.array([sample.group in groups for sample in self.samples]) if groups else rows

    def holds_digests(self, model: int = 0) -> bool:
        """Whether this is the data of a model that knows only the files that it did not train on."""
        return bool(2 * self.listed[model].by_digest.sum() > len(self.memories[model].held_out))

    def known(self, model: int = 0) -> Known:
        listed = self.listed[model]
        trained, pretrained, held, by_digest = map(self.with_copies, listed)
        if self.holds_digests(model):  # it may have trained on all the rest
            trained |= ~by_digest & (self.names == "train")
        own = self.present(listed.validation | listed.by_digest)
        return Known(trained, pretrained, (held | own) & ~trained, own)

    def open_to_validation(self, given: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The training images that validation draws on, beside the `usable` ones of the `given` validation split."""
        if too_few(usable, given):
            return self.names == "train"
        unsplit = set(map(id, self.data.without_val))
        return np.array([id(sample) in unsplit for sample in self.samples]) if unsplit else self.nothing

    def keep(
        self, name: str, scored: np.ndarray, wanted: np.ndarray, trained: np.ndarray, pretrained: np.ndarray
    ) -> None:
        """Make the split `name` of the `scored` images, and count why the others that were `wanted` are not in it."""
        data, left = self.data, wanted & ~scored
        data.splits[name] = self.pick(scored)
        if (scored & (self.names != name)).any():
            data.category_ids[name] = data.category_ids.get("train", {}) | data.category_ids.get(name, {})
            if (scored & (self.names == name)).any():  # two label files may give out the same ids
                for sample in data.splits[name]:
                    sample.image_id = None
        for reason, rows in (("guessed", self.guessed), ("trained", trained), ("pretrained", pretrained)):
            if (left & rows).any():
                data.left_out[reason] = data.left_out.get(reason, 0) + int((left & rows).sum())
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
