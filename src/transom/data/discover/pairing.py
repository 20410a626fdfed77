"""Telling masks from images, and finding each mask's image, under any folder names, prefixes or suffixes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from transom.data.discover.names import are_counters, is_structural, mask_words, suggests_images, without_splits, words
from transom.data.discover.survey import Survey, grouped, is_image
from transom.data.listing import folder_of, stem_of, suffix_of, text_name
from transom.data.media.mask_files import COLOURS, IDS, PHOTO, Appearance, look_at

_SEPARATORS = re.compile(r"[\W_]+")
_FIRST_LETTERS = re.compile(r"[^\W\d_]*")
_LOOKED_AT = 200  # series that no name marks as masks


@dataclass(eq=False)
class Series:
    """The files of one folder that have the same suffix, and the same usual words at the ends of their names."""

    folders: list[str]
    split: str | None
    affixes: tuple[str, ...]
    files: list[str]

    @cached_property
    def mask_words(self) -> int:
        return len(mask_words("/".join([*self.folders, stem_of(self.files[0])])))

    @cached_property
    def named_as_images(self) -> bool:
        return any(map(suggests_images, (*self.folders, *self.affixes)))

    @cached_property
    def look(self) -> Appearance:
        return look_at(self.files)

    @cached_property
    def constant_words(self) -> set[str]:
        """What every name here has, but for bare numbers."""
        shared = set.intersection(
            *(set(_SEPARATORS.split(_stem(file))) for file in self.files[:: len(self.files) // 50 + 1])
        )
        return {word for word in shared if word.isalpha() or word == self.affixes[1]}

    def core(self, file: str) -> str:
        """`21` for both `21_training` and `21_manual1`. Where nothing is left, the folder's name."""
        kept = "_".join(word for word in _SEPARATORS.split(_stem(file)) if word not in self.constant_words)
        kept = kept.removeprefix(self.affixes[0]).removesuffix(self.affixes[1])
        folder = next((name for name in reversed(self.folders) if not is_structural(name)), "")
        return re.sub(r"(?<!\d)0+(?=\d)", "", kept) or f"{folder}/"


@dataclass
class Family:
    """Masks that differ from their images' paths in the same way."""

    pairs: dict[str, str] = field(default_factory=dict)  # mask -> image
    orphans: list[str] = field(default_factory=list)
    ties: dict[str, list[str]] = field(default_factory=dict)  # mask -> the images that fit equally well
    images: list[Series] = field(default_factory=list)
    plain: bool = True  # false where only their names say that they are masks
    certain: bool = True  # false where they may as well be a class

    def add(self, other: "Family") -> None:
        self.pairs |= other.pairs
        self.orphans += other.orphans
        self.ties |= other.ties
        self.images += other.images
        self.plain, self.certain = self.plain or other.plain, self.certain or other.certain

    @property
    def masks(self) -> list[str]:
        return [*self.pairs, *self.orphans]


class Masks(NamedTuple):
    families: list[Family]
    unpaired: list[str]  # named and drawn like masks, but of no image


def _stem(file: str) -> str:
    return text_name(stem_of(file)).lower()


def _ends(stem: str) -> tuple[str, str]:
    *before, last = _SEPARATORS.split(stem)
    last = last if before and not last.isdecimal() else _FIRST_LETTERS.match(last[::-1])[0][::-1]  # type: ignore[index]
    return _FIRST_LETTERS.match(stem)[0], last  # type: ignore[index]


def _series(survey: Survey, files: list[str]) -> list[Series]:
    found = []
    for (folder, _), kin in grouped(files, lambda file: (folder_of(file), suffix_of(file))).items():
        stems = list(map(_stem, kin))
        ends = list(map(_ends, stems))
        firsts, lasts = (Counter(each) for each in zip(*ends, strict=True))
        usual, marked = max(min(2, len(kin)), len(kin) / 10), bool(mask_words("/".join(stems)))
        groups = defaultdict(list)
        for file, stem, (first, last) in zip(kin, stems, ends, strict=True):
            key = first * (firsts[first] >= usual), last * (lasts[last] >= usual), *(mask_words(stem) if marked else ())
            groups[key].append(file)
        found += [
            Series(survey.tree.folders_to(folder), survey.folder_split(folder), *group) for group in groups.items()
        ]
    return found


def _shortenings(stem: str) -> Iterator[str]:
    """`stem`, then what is left without the words at one end: the image's stem, if the mask only adds to it."""
    yield stem
    cuts = [cut.span() for cut in re.finditer(r"[\W_]+|(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d)", stem)]
    yield from (stem[:start] for start, _ in cuts[:-6:-1] if re.search(r"[^\W\d_]", stem[start:]))
    yield from (stem[end:] for _, end in cuts[:2] if re.search(r"[^\W\d_]", stem[:end]))


class _Matcher:
    def __init__(self, images: list[Series], forced: bool) -> None:
        self.images, self.forced, self.masks = images, forced, set[Series]()

    def _index(self, by_core: bool) -> dict[str, dict[Series, str]]:
        found: dict[str, dict[Series, str]] = defaultdict(dict)
        for series in self.images:
            for file in series.files:
                found[series.core(file) if by_core else _stem(file)][series] = file
        return dict(found)

    @cached_property
    def by_stem(self) -> dict[str, dict[Series, str]]:
        return self._index(by_core=False)

    @cached_property
    def by_core(self) -> dict[str, dict[Series, str]]:
        return self._index(by_core=True)

    def _may_label(self, mask: Series, image: Series, by_core: bool) -> bool:
        if image is mask or image in self.masks or len({mask.split, image.split} - {None}) > 1:
            return False
        if self.forced:
            return True
        if mask.mask_words > image.mask_words:
            plainly_named = image.named_as_images and any(mask_words(f) and is_structural(f) for f in mask.folders)
            return mask.look.kind > PHOTO or plainly_named
        if mask.mask_words < image.mask_words or (by_core and not image.named_as_images):
            return False
        return mask.look.kind > image.look.kind and not mask.look.blank

    @staticmethod
    def _likeness(mask: Series, image: Series) -> tuple[int, ...]:
        """Sharing the split counts first, then sharing folders, then being named as images, then sharing words."""
        own, other = ({word for name in each.folders for word in (name, *words(name))} for each in (mask, image))
        shared_words = len(set(mask.affixes) & set(image.affixes) - {""})
        shared_folders = len(set(mask.folders) & set(image.folders))
        return mask.split == image.split, shared_folders, image.named_as_images, len(own & other), shared_words

    def _candidates(self, mask: Series, file: str) -> Iterator[tuple[dict[Series, str], bool]]:
        yield from ((self.by_stem[stem], False) for stem in _shortenings(_stem(file)) if stem in self.by_stem)
        yield self.by_core.get(mask.core(file), {}), True

    def pair(self, mask: Series) -> Family:
        family, ranks = Family(), dict[tuple[Series, bool], tuple[int, ...] | None]()
        for file in mask.files:
            for candidates, by_core in self._candidates(mask, file):
                # Where many folders number their images alike, the one that was best before is best again.
                if len(candidates) > 8 and family.images and not family.ties and family.images[0] in candidates:
                    candidates = {family.images[0]: candidates[family.images[0]]}
                for image in candidates:
                    if (image, by_core) not in ranks:
                        allowed = self._may_label(mask, image, by_core)
                        ranks[image, by_core] = self._likeness(mask, image) if allowed else None
                if fits := {image: rank for image in candidates if (rank := ranks[image, by_core])}:
                    top = max(fits.values())
                    best = [image for image, rank in fits.items() if rank == top]
                    family.pairs[file] = candidates[best[0]]
                    family.images += [image for image in best if image not in family.images]
                    if len(best) > 1:
                        family.ties[file] = [candidates[image] for image in best]
                    break
            else:
                family.orphans.append(file)
        return family


def _is_certain(mask: Series, family: Family) -> bool:
    """Two folders of numbered files, of which one holds drawings, may as well be two classes."""
    image, (file, partner) = family.images[0], next(iter(family.pairs.items()))
    siblings = mask.folders[:-1] == image.folders[:-1] and mask.folders != image.folders
    if not siblings or _stem(file) != _stem(partner) or image.named_as_images or mask.look.small_ids:
        return True
    if not are_counters(list(map(_stem, mask.files))):
        return True
    stored_otherwise = suffix_of(file) != suffix_of(partner) or mask.look.mode != image.look.mode
    named = mask.mask_words > image.mask_words
    return (named and mask.look.kind > image.look.kind) or (mask.look.kind == IDS and stored_otherwise)


def _accepts(mask: Series, family: Family) -> bool:
    if not family.pairs:
        return False
    if mask.mask_words > family.images[0].mask_words:
        return family.certain or not family.ties
    same_size = (
        look_at([family.pairs[mask.look.file]]).size == mask.look.size if mask.look.file in family.pairs else False
    )
    unlike = family.certain or (not family.ties and family.images[0].look.values > 4 * mask.look.values)
    return same_size and unlike and len(family.pairs) >= len(family.orphans)


def _difference(family: Family) -> frozenset[str]:
    """The words that a mask's path has and its image's lacks. `1st_manual` and `2nd_manual` differ."""
    mask, image = next(iter(family.pairs.items()))
    own, other = ({w for name in re.split(r"[\\/]", f.rpartition(".")[0]) for w in _marks(name)} for f in (mask, image))
    return frozenset(own - other)


def _marks(name: str) -> set[str]:
    return {*without_splits(name), *re.findall(r"\d+", name)}


def _joined(families: list[Family]) -> list[Family]:
    """Those that label different images are one set of labels. Those that label the same images are rivals."""
    alike: dict[frozenset[str], Family] = {}
    for family in families:
        first = alike.setdefault(_difference(family), family)
        if first is not family:
            first.add(family)
    found = list(alike.values())
    images = [set(family.pairs.values()) for family in found]
    if len(set().union(*images)) < sum(map(len, images)):
        return found
    for family in found[1:]:
        found[0].add(family)
    return found[:1]


def _candidates(series: list[Series]) -> list[Series]:
    """The series that are named or drawn like masks, the least so first. Of very many, a sample is looked at first."""
    unnamed = [each for each in series if not each.mask_words]
    sampled = unnamed[:: len(unnamed) // _LOOKED_AT + 1]
    drawn = [each for each in unnamed if each.look.kind > PHOTO] if any(s.look.kind > PHOTO for s in sampled) else []
    named = [each for each in series if each.mask_words]
    return sorted([*drawn, *named], key=lambda each: (each.mask_words, each.look.kind))


def find_masks(survey: Survey) -> Masks:
    if not (files := list(filter(is_image, survey.labels))):
        return Masks([], [])
    allowed, given = set(survey.images), set(files)
    either = _series(survey, [file for file in files if file in allowed])
    others = _series(survey, [file for file in survey.images if file not in given])
    series, images = either + _series(survey, [file for file in files if file not in allowed]), either + others
    # With --labels apart from --images, the user has said which is which.
    forced = bool(survey.given_images and survey.given_labels and others)
    matcher, families, rest = _Matcher(others if forced else images, forced), [], []
    for mask in series if forced else _candidates(series) if len({*series, *images}) > 1 else []:
        family = matcher.pair(mask)
        if family.pairs and not forced:
            family.plain = mask.look.kind >= COLOURS
            family.certain = bool(survey.given_labels and others) or _is_certain(mask, family)
        if family.pairs if forced else _accepts(mask, family):
            matcher.masks.add(mask)
            families.append((mask, family))
        else:
            rest.append(mask)
    # Blank masks show nothing themselves, and a stray may form a series of its own: both go with their neighbours.
    homes = {(folder_of(mask.files[0]), suffix_of(mask.files[0])): family for mask, family in families}
    partners = {image for _, family in families for image in family.images}
    matcher.forced, unpaired = True, []
    for mask in rest:
        home = homes.get((folder_of(mask.files[0]), suffix_of(mask.files[0])))
        if mask in partners:
            continue
        if home and (forced or mask.look.kind == IDS):
            home.add(matcher.pair(mask))
        elif families and mask.look.blank and (family := matcher.pair(mask)).pairs:
            families.append((mask, family))
        elif forced or (mask.look.kind == IDS and _is_named_apart(mask, series)):
            unpaired += mask.files
    return Masks(_joined([family for _, family in families]), unpaired)


def _is_named_apart(mask: Series, series: list[Series]) -> bool:
    """Whether a folder of it is plainly called masks, and the set has images elsewhere."""
    named = any(mask_words(name) and is_structural(name) for name in (*mask.folders[-2:], *mask.affixes[:2]))
    return named and any(each.mask_words < mask.mask_words for each in series)
