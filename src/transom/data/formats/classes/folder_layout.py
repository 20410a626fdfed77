"""Which folders would be the classes, and in which splits, under any nesting."""

import re
from dataclasses import dataclass, field

from transom.data.dataset import Problem
from transom.data.discover.names import (
    is_structural,
    split_name,
    split_within,
)
from transom.data.discover.survey import Survey
from transom.data.listing import folder_of, name_of, text_name
from transom.errors import FileError


@dataclass(eq=False)
class ImageFolder:
    """One that holds images, at any depth."""

    path: str
    images: list[str] = field(default_factory=list)  # all of them, in order
    loose: int = 0  # how many lie in it directly
    inner: list["ImageFolder"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return text_name(name_of(self.path))


@dataclass
class ClassLayout:
    classes: list[tuple[str | None, ImageFolder]] = field(default_factory=list)  # with each one's split
    problems: list[Problem] = field(default_factory=list)


def image_folders(survey: Survey, images: list[str]) -> dict[str, ImageFolder]:
    folders: dict[str, ImageFolder] = {}
    chains: dict[str, list[ImageFolder]] = {}
    for image in images:
        if (path := folder_of(image)) not in chains:
            chain = chains[path] = [folders.setdefault(path, ImageFolder(path))]
            while chain[-1].path != survey.root and chain[-1].path:
                parent = folder_of(chain[-1].path)
                chain.append(folders.setdefault(parent, ImageFolder(parent)))
                if not chain[-2].images:
                    chain[-1].inner.append(chain[-2])
        chains[path][0].loose += 1
        for folder in chains[path]:
            folder.images.append(image)
    return folders


def unwrapped(folder: ImageFolder, only_structural: bool) -> ImageFolder:
    """Past folders that only hold another, as unpacking leaves them. A stray picture beside one changes nothing."""
    while len(folder.inner) == 1 and (inner := folder.inner[0]).inner:
        if only_structural and not (is_structural(inner.name) or inner.name == folder.name):
            break
        if split_name(inner.name) and not only_structural and not any(split_within(f.name) for f in inner.inner):
            break
        folder = inner
    return folder


def _one_class_each(folders: list[ImageFolder]) -> list[ImageFolder]:
    """The inner folders of `patient_1/benign`, `patient_2/malignant`, `patient_3/benign` and so on, if it is so."""
    inner = [folder.inner[0] for folder in folders if len(folder.inner) == 1 and not folder.loose]
    names = {folder.name for folder in inner}
    if len(inner) < len(folders) or not 1 < len(names) < len(folders) or any(map(is_structural, names)):
        return []
    return inner if all(re.search(r"\d", folder.name) for folder in folders) else []


def _add_classes(layout: ClassLayout, parent: ImageFolder, split: str | None) -> None:
    layout.classes += [(split, folder) for folder in _one_class_each(parent.inner) or parent.inner]
    if parent.loose and (parent.inner or split != "test"):
        layout.problems.append(Problem(parent.path, f"{parent.loose} images lie outside any class folder; not used"))


def split_folders(top: ImageFolder) -> dict[str, ImageFolder]:
    """Those that hold classes. One such name among others is a class, as "train" is among vehicles."""
    plain = [folder for folder in top.inner if split_name(folder.name)]
    mentions = [folder for folder in top.inner if split_within(folder.name)]
    covers = {split_name(folder.name) for folder in plain}
    others = [folder for folder in mentions if split_within(folder.name) not in covers]
    named = plain + others if plain or len(mentions) > 1 else []
    if not any(folder.inner for folder in named):
        return {}
    found: dict[str, ImageFolder] = {}
    for folder in sorted(named, key=lambda folder: not folder.inner):
        first = found.setdefault(split := str(split_within(folder.name)), folder)
        if first is not folder and folder.inner:
            cause = f"both {first.name} and {folder.name} name the {split} split; give --labels with those to use"
            raise FileError(top.path, cause)
    return found


def _holds_only_splits(folder: ImageFolder) -> bool:
    """`CLASS/SPLIT/image`."""
    return bool(folder.inner) and all(split_within(each.name) and not each.inner for each in folder.inner)


def layout_under(survey: Survey, top: ImageFolder, split: str | None = None) -> ClassLayout:
    layout, top = ClassLayout(), unwrapped(top, only_structural=split is not None)
    if splits := split_folders(top):
        for name, folder in splits.items():
            inside = unwrapped(folder, only_structural=True)
            # `test/images/` and `test/unknown/` are how sets without test labels get past a loader of class folders.
            if name == "test" and len(inside.inner) == 1 and len(splits) > 1:
                trained = unwrapped(splits.get("train", folder), only_structural=True).inner
                if inside.inner[0].name not in [each.name for each in trained]:
                    continue
            _add_classes(layout, inside, name)
        others = [folder for folder in top.inner if folder not in splits.values()]
        layout.problems += [Problem(folder.path, "is not named as a split; not used") for folder in others]
    elif len(top.inner) > 1 and all(map(_holds_only_splits, top.inner)):
        for folder in top.inner:
            layout.classes += [
                (split_within(i.name), ImageFolder(folder.path, i.images, i.loose)) for i in folder.inner
            ]
    else:
        _add_classes(layout, top, split or survey.folder_split(top.path))
    return layout


def given_layout(survey: Survey, folders: dict[str, ImageFolder]) -> ClassLayout:
    """`--labels` names the folder that holds the classes, one such for each split, or the class folders themselves."""
    given = [folders[path] for path in survey.given_labels if path in folders]
    if len(given) == 1:
        return layout_under(survey, given[0])
    layout = ClassLayout()
    if all(f.inner for f in given) and (all(split_within(f.name) for f in given) or len({f.name for f in given}) == 1):
        for folder in given:
            _add_classes(layout, unwrapped(folder, only_structural=True), survey.folder_split(folder.path))
    else:
        layout.classes = [(survey.folder_split(folder_of(folder.path)), folder) for folder in given]
    return layout
