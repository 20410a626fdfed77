"""Choosing among the readers' claims: those stand that leave no label unexplained, and have no rival."""

import glob
from collections.abc import Collection
from typing import NamedTuple

from transom.data.dataset import DataSet, Problem
from transom.data.discover.claims import CLASSES, Claim, pattern_of
from transom.data.discover.foreign import foreign_format
from transom.data.discover.joining import class_folders_beside, joined, labelled_images, read_together
from transom.data.discover.leftovers import find_leftover, surely_labels
from transom.data.discover.names import some
from transom.data.discover.survey import Survey, UnmatchedFlag
from transom.data.discover.suspects import find_suspects
from transom.data.discover.unlabelled import nothing_found
from transom.data.formats import READERS
from transom.data.labels.views import can_serve, wrong_kind
from transom.data.listing import folder_of
from transom.errors import FileError, InputError, quoted
from transom.registry import task_for


class Reading(NamedTuple):
    data: DataSet
    label_files: list[str]  # that it was read from
    claimed: set[str]  # every file that some reader knows


def _flag(survey: Survey, claim: Claim, others: Collection[str]) -> str:
    """The `--labels` value that selects `claim`, and none of the `others` files."""
    if claim.flag:
        return claim.flag
    folders = set(map(folder_of, claim.labels))
    shared = survey.root in folders or any(folder_of(file) in folders for file in others)
    one_a_folder = len(folders) == len(claim.labels)
    return pattern_of(survey, claim.labels if shared or one_a_folder else folders)


def _options(survey: Survey, claims: list[Claim], suspects: Collection[str]) -> str:
    lines, several_kinds = [], len({claim.kinds[0] for claim in claims}) > 1
    for claim in claims:
        others = {*suspects, *(file for each in claims for file in each.labels)}.difference(claim.labels)
        flags = f"--labels {quoted(_flag(survey, claim, others))}"
        if several_kinds:
            flags += f" --task {task_for(claim.kinds[0])}"
        lines.append(f"{flags} for {claim.format}")
    return "; or ".join(lines[:8]) + "; and so on" * (len(lines) > 8)


def _of_wanted_kind(survey: Survey, claims: list[Claim]) -> list[Claim]:
    """Labels of the wanted kind come before labels that can be turned to it."""
    if survey.column and not (claims := [claim for claim in claims if claim.has_columns]):
        cause = f"holds no table that names its images, so --column {survey.column} has no use"
        raise UnmatchedFlag(survey.root, cause, "--column")
    if survey.wanted is None:
        return claims
    made = [claim for claim in claims if survey.wanted in claim.kinds]
    turned = [claim for claim in claims if claim not in made and can_serve(claim.kinds[0], survey.wanted)]
    for choice in ([each for each in made if each.labels], turned, [each for each in made if not each.refusal]):
        if choice:
            return choice
    if not (labelled := [claim for claim in claims if claim.labels or not claim.refusal]):
        return claims
    raise wrong_kind(survey.root, labelled[0].format, labelled[0].kinds, survey.wanted)


def _standing(claims: list[Claim]) -> list[Claim]:
    """Those that no other claim accounts for."""
    for claim in list(claims):
        if claim.explains and claim in claims:
            explained = set(claim.explains)
            claims = [c for c in claims if c is claim or not (c.labels and explained.issuperset(c.labels))]
    # Folder names count for nothing beside label files. Of two readers of the same files, the first knows more.
    if labelled := [claim for claim in claims if claim.labels]:
        return [c for i, c in enumerate(labelled) if not any({*c.labels} <= {*b.labels} for b in labelled[:i])]
    return [claim for claim in claims if not claim.refusal] or claims[:1]


def _if_folders_are_classes(claim: Claim) -> str:
    return f"If the folders {some(claim.classes)} are the classes after all, give --labels {quoted(claim.flag or '')}"


def _refuse_suspects(survey: Survey, claims: list[Claim], claimed: set[str]) -> None:
    # Whoever gives --labels has said what the labels are, and the rest is only unused.
    if (survey.given_labels and claims) or not (suspects := find_suspects(survey, claimed)):
        return
    files = list(suspects)
    known = ((file, cause) for file in files[:: len(files) // 20 + 1] if (cause := foreign_format(file)))
    file, named = next(known, (files[0], None))
    cause = (named or suspects[file]) + (f" ({len(files)} files are like it)" if len(files) > 1 else "")
    readable = [claim for claim in claims if not claim.refusal]
    if labelled := [claim for claim in readable if not claim.classes]:
        cause += f". To leave that unread, give {_options(survey, labelled, suspects)}"
    elif readable and not named and len(readable[0].classes) > 1:  # beside real labels, folders are batches
        cause += f". {_if_folders_are_classes(readable[0])}"
    raise FileError(file, cause)


def _refuse_leftovers(survey: Survey, claim: Claim, claimed: set[str]) -> None:
    """A folder's name is the weakest of labels, and stands only where nothing else could be one."""
    if claim.classes and not survey.given_labels and (leftover := find_leftover(survey, claimed, claim.classes)):
        may_stand = len(claim.classes) > 1 and not surely_labels(survey, leftover.file)
        otherwise = f". {_if_folders_are_classes(claim)}" if may_stand else ""
        raise FileError(leftover.file, leftover.cause + otherwise)


def _rivals(survey: Survey, claims: list[Claim]) -> FileError:
    cause = f"more than one part could be the labels. Give {_options(survey, claims, ())}"
    return FileError(
        survey.root, cause + "".join(f". {advice}" for advice in {claim.advice for claim in claims} - {""})
    )


def _with_other_kinds(survey: Survey, data: DataSet, chosen: list[Claim], others: list[Claim]) -> DataSet:
    """Labels that can be turned to the wanted kind, such as polygons beside masks, count for the images they add."""
    for claim in others:
        try:
            part = claim.read()
        except InputError as error:
            data.problems.append(Problem(survey.root, f"its {claim.format} labels are not used: {error}"))
            continue
        own, read = labelled_images(part).keys(), labelled_images(data).keys()
        if own.isdisjoint(read) and (whole := joined(survey, [data, part])):
            data = whole
            chosen.append(claim)
        elif own - read:
            cause = f"its {claim.format} labels of {len(own - read)} more images are not used"
            data.problems.append(Problem(survey.root, f"{cause}; {_options(survey, [claim], ())} reads them alone"))
    return data


def _with_class_folders(survey: Survey, data: DataSet, chosen: list[Claim], claimed: set[str]) -> DataSet:
    """Class folders beside label files that are about other images."""
    files = [file for claim in chosen for file in claim.labels]
    if not (folders := class_folders_beside(survey, data, files, claimed)):
        return data
    named = bool(survey.given_labels)
    explained = named or not find_leftover(survey, claimed, folders.classes)
    if explained and (whole := joined(survey, [data, folders.read()], alike=named)):
        chosen.append(folders)
        return whole
    if len(folders.classes) > 1 and survey.wanted in (None, "classes") and not named:
        parts = {*map(folder_of, folders.images), *(file if len(files) == 1 else folder_of(file) for file in files)}
        if data.kind in CLASSES and survey.root not in parts and len({folder_of(part) for part in parts}) == 1:
            both = "{" + ",".join(glob.escape(survey.tree.relative(part)) for part in sorted(parts)) + "}"
            folders.advice = f"If both are classes of one set, give --labels {quoted(both)}"
        if len(folders.images) > len(labelled_images(data)):
            raise _rivals(survey, [*chosen, folders])
        cause = f"{len(folders.images)} images in folders that may be classes are not used"
        data.problems.append(Problem(survey.root, f"{cause}. {folders.advice or _if_folders_are_classes(folders)}"))
    return data


def choose(survey: Survey) -> Reading:
    """The reading that stands."""
    every = [claim for reader in READERS for claim in reader(survey)]
    claimed = {file for claim in every for file in (*claim.labels, *claim.explains)}
    claims = _standing(_of_wanted_kind(survey, every))
    _refuse_suspects(survey, claims, claimed)
    if all(claim.refusal and not claim.labels for claim in claims):
        raise nothing_found(survey, [claim.refusal.cause for claim in claims if claim.refusal])
    if len(claims) == 1:
        _refuse_leftovers(survey, claims[0], claimed)
    if not (together := read_together(survey, claims)):
        raise _rivals(survey, claims)
    chosen, data = together
    if len(survey.given_labels) != 1 and not (survey.column or any(claim.classes for claim in chosen)):
        if (wanted := survey.wanted) and not survey.given_labels:
            turned = [c for c in every if c.labels and wanted not in c.kinds and can_serve(c.kinds[0], wanted)]
            others = _standing([*claims, *(claim for claim in turned if claim not in claims and not claim.classes)])
            data = _with_other_kinds(survey, data, chosen, [claim for claim in others if claim not in claims])
        data = _with_class_folders(survey, data, chosen, claimed)
    return Reading(data, [file for claim in chosen for file in claim.labels], claimed)
