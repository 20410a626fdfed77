"""Choosing among the readers' claims: one stands only if it leaves no label unexplained, and has no rival."""

import shlex
from collections import Counter
from collections.abc import Collection

from transom.data.dataset import DataSet
from transom.data.discover.claims import Claim, pattern_of
from transom.data.discover.names import some
from transom.data.discover.survey import NoLabels, Survey, is_image
from transom.data.discover.suspects import find_suspects
from transom.data.formats import READERS
from transom.data.labels.views import can_serve, wrong_kind
from transom.data.listing import folder_of, suffix_of
from transom.data.tables.table import find_tables
from transom.errors import FileError, InputError
from transom.registry import task_for

_COMPARED_AT_MOST = 4
_ARCHIVES = {".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"}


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
        flags = f"--labels {shlex.quote(_flag(survey, claim, others))}"
        if several_kinds:
            flags += f" --task {task_for(claim.kinds[0])}"
        lines.append(f"{flags} for {claim.format}")
    return "; or ".join(lines[:8]) + "; and so on" * (len(lines) > 8)


def _outline(data: DataSet) -> object:
    """What two exports of the same labels have in common."""
    samples = [sample for found in data.splits.values() for sample in found]
    if data.kind == "boxes":
        return {sample.file: len(sample.objects) for sample in samples if sample.objects}
    names = ({data.classes[label] for label in (s.label, *s.tags) if label >= 0} or s.mask for s in samples)
    return dict(zip((sample.file for sample in samples), names, strict=True))


def _same_labels(claims: list[Claim]) -> DataSet | None:
    """The first claim's data, if the others only repeat it in other formats."""
    if len({claim.format for claim in claims}) < len(claims) or len(claims) > _COMPARED_AT_MOST:
        return None
    if len({claim.kinds[0] for claim in claims}) > 1:
        return None
    try:
        data = claims[0].read()
        outline = _outline(data)
        return data if all(_outline(claim.read()) == outline for claim in claims[1:]) else None
    except InputError:
        return None


def _nothing_found(survey: Survey, doubts: list[str]) -> FileError:
    """What was seen instead. `doubts` are the reasons not to take the folders for classes."""
    kinds = Counter(suffix_of(file) or "other" for file in survey.labels if not is_image(file))
    others = some(f"{count} {suffix} files" for suffix, count in kinds.most_common())
    if not survey.images:
        mend = "unpack the archive" if kinds.keys() & _ARCHIVES else "give --images, or another folder"
        return NoLabels(survey.root, f"holds no images{f', only {others}' if others else ''}; {mend}")
    folders = some(dict.fromkeys(survey.relative(folder_of(file)) + "/" for file in survey.images))
    seen = [f"It has {len(survey.images)} images in {folders}" + (f", and {others} that label none" if others else "")]
    for table in [table for table in survey.once(find_tables).values() if len(table.header) > 1][:1]:
        columns = some(table.header, 12) + ("" if table.header_line else ", for want of a header")
        seen.append(
            f"No column of {survey.relative(table.file)} ({columns}) looks like classes, but --column picks one"
        )
    mend = "--images and --labels say where the parts lie, and docs/data.md shows the layouts"
    return NoLabels(survey.root, ". ".join(["holds no labelled images", *seen, *doubts, mend]))


def _of_wanted_kind(survey: Survey, claims: list[Claim]) -> list[Claim]:
    """Labels of the wanted kind come before labels that can be turned to it."""
    if survey.column and not (claims := [claim for claim in claims if claim.has_columns]):
        raise FileError(survey.root, f"holds no table that names its images, so --column {survey.column} has no use")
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


def _passed_over(survey: Survey, claims: list[Claim], chosen: Claim, data: DataSet) -> list[Claim]:
    """Class folders, if the chosen label files say nothing of most of their images."""
    others = [
        claim for claim in claims if claim.images and claim is not chosen and survey.wanted in (None, claim.kinds[0])
    ]
    if survey.given_labels or survey.column or not others:
        return []
    read = {sample.file for sample in data.samples()}
    return [claim for claim in others if 2 * len(read.intersection(claim.images)) < len(claim.images)]


def choose(survey: Survey) -> tuple[Claim, DataSet, set[str]]:
    """The one reading that stands, its data, and every file that looks like a label."""
    every = [claim for reader in READERS for claim in reader(survey)]
    claimed = {file for claim in every for file in (*claim.labels, *claim.explains)}
    claims = _standing(_of_wanted_kind(survey, every))
    # Whoever gives --labels has said what the labels are, and the rest is only unused.
    suspects = {} if survey.given_labels and claims else find_suspects(survey, claimed)
    if suspects:
        file, cause = next(iter(suspects.items()))
        cause += f" ({len(suspects)} files are like it)" * (len(suspects) > 1)
        readable = [claim for claim in claims if not claim.refusal]
        raise FileError(
            file, cause + (f". To leave that unread, give {_options(survey, readable, suspects)}" if readable else "")
        )
    if all(claim.refusal and not claim.labels for claim in claims):
        raise _nothing_found(survey, [claim.refusal.cause for claim in claims if claim.refusal])
    if data := claims[0].read() if len(claims) == 1 else _same_labels(claims):
        if not (rivals := _passed_over(survey, every, claims[0], data)):
            return claims[0], data, claimed
        claims += rivals
    raise FileError(survey.root, f"more than one part could be the labels. Give {_options(survey, claims, ())}")
