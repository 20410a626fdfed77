"""What the names of files and folders say: which split, and whether images, masks or neither."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_IMAGES = "images?|imgs?|jpegimages|pngimages|jpe?gs?|pngs?|tiff?s?|rgb|frames"
_MASKS = "masks?|labels?|annotations?|annots?|anno?|groundtruths?|gts?|segmentations?|segs?"
_CONTAINERS = "data|datasets?|sets?|dir|folder|files|all|batch|part|shard|fold|chunk|split|ground|truth"
_NOT_LABELLED = "unlabell?ed|outputs?|results?|runs|pred|predictions?|previews?|samples?|examples?|docs|figures|assets"
_GLUED = re.compile(f"({'|'.join(_SPELLINGS)})({_IMAGES}|{_MASKS}|{_CONTAINERS})")
_STRUCTURAL = re.compile("|".join((*_SPELLINGS, "trainval", _IMAGES, _MASKS, _CONTAINERS, _NOT_LABELLED)))
_MASK_WORD = re.compile(
    "mask|label(?!l?ed)|annot|ground.?truth|segment|trimap|semantic|instance"
    r"|(?<![a-z])(?:gts?|segs?|anno?|truths?|targets?|lbl)(?![a-z])"
)


@lru_cache(maxsize=1 << 16)
def words(name: str) -> tuple[str, ...]:
    """The lower-case words of a name, without its numbers: `TrainImages_2`, and also `trainimages`, have two."""
    found = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    glued = map(_GLUED.fullmatch, found)
    return tuple(part for word, two in zip(found, glued, strict=True) for part in (two.groups() if two else [word]))


def split_name(name: str) -> str | None:
    """ "train", "val" or "test" for a name that is only a spelling of one, such as "Valid" or "train2017"."""
    name = name.lower()
    return _SPELLINGS.get(name[:-4] if name[-4:].isdigit() else name)


def split_within(name: str) -> str | None:
    """The split that a name mentions, as `seg_train` does. `train_test_data` mentions no one split."""
    found = {_SPELLINGS[word] for word in words(name) if word in _SPELLINGS}
    return found.pop() if len(found) == 1 else None


def split_of_folders(folders: Sequence[str]) -> str | None:
    """The outermost plain name counts, since a class may be called "train"; or else the innermost mention."""
    return next(filter(None, (*map(split_name, folders), *map(split_within, reversed(folders)))), None)


def without_splits(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(name) if word not in _SPELLINGS)


def is_structural(name: str) -> bool:
    """Whether a folder's name tells only of a set's layout, like `train_images` or `batch2`, and so is no class."""
    if re.fullmatch(r"label\W?_?\d+", name.lower()):
        return False
    return bool(words(name)) and all(_STRUCTURAL.fullmatch(word) for word in words(name))


def names_images(name: str) -> bool:
    return any(re.fullmatch(_IMAGES, word) for word in words(name))


def suggests_images(name: str) -> bool:
    """Also the words that could be a class."""
    also = "photos?|pictures?|pics?|inputs?|raw|originals?|scans?|tiles|src"
    return any(re.fullmatch(f"{_IMAGES}|{also}", word) for word in words(name))


def mask_words(name: str) -> list[str]:
    return _MASK_WORD.findall(name.lower())


def is_prose(stem: str) -> bool:
    return bool(re.search("readme|licen[cs]e|notes|changelog|citation", stem.lower()))


def are_counters(stems: Collection[str]) -> bool:
    """Whether names mostly differ only in their numbers, so that any two folders may share them by chance."""
    return len({re.sub(r"\d+", "", stem) for stem in stems}) <= max(1, len(stems) / 3)


def some(names: Iterable[object], shown: int = 4) -> str:
    """The first few, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")
