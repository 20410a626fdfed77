"""What the values in masks mean. That is decided once, from the whole set."""

from itertools import pairwise
from typing import NamedTuple

from transom.data.dataset import IGNORE, Problem
from transom.data.labels.class_lists import ClassList
from transom.data.media.mask_files import CLEAR, GREY, HARD_EDGES, RGB, Contents
from transom.errors import FileError

_VOC_VOID = 0xE0E0C0
_BLACK, _WHITE = range(32), range(224, 256)
_SHADES_APART = 24  # greys at least this far apart were chosen for the eye, and are not ids


class Codes(NamedTuple):
    classes: list[str]
    codes: dict[int, int]  # a stored value -> its class
    colour: bool = False
    problems: tuple[Problem, ...] = ()


def describe(value: int, colour: bool) -> str:
    if value > RGB and colour:
        return "background" if value == CLEAR else f"#{value & RGB:06x}{255 - (value >> 24):02x}"
    return f"#{value:06x}" if colour else str(value)


def _is_smoothed_two_tone(mask: Contents) -> bool:
    """Black and white but for compression's ripples and soft edges, with no plateau of grey."""
    ids = mask.ids or {}
    black, white = (sum(count for value, count in ids.items() if value in span) for span in (_BLACK, _WHITE))
    greys = {value: count for value, count in ids.items() if value not in _BLACK and value not in _WHITE}
    if not white:  # a JPEG of small ids is dark all over, and an empty one is 0
        return mask.lossy and ids.keys() == {0}
    if mask.solid & greys.keys() or max(ids) > 255:
        return False
    # Ripples may break up every square of a grey region, but they leave its value common.
    return max(greys.values(), default=0) <= max(16, min(black, white) / 8) if mask.lossy else len(greys) > 2


def _kind(mask: Contents) -> str:
    values = set(mask.ids or ())
    if values <= {0, 255}:
        return "plain" if 255 in values else "empty"
    if _is_smoothed_two_tone(mask):
        return "smoothed"
    return "ones" if values <= {0, 1} and not mask.lossy else "odd"


def _are_strays(odd: list[Contents], masks: list[Contents], usual: int) -> bool:
    """Whether the `odd` masks' other values are too few to be a class. `usual` masks are black and white."""
    others = [(value, count) for mask in odd for value, count in (mask.ids or {}).items() if value not in (0, 255)]
    white = sum((mask.ids or {}).get(255, 0) for mask in masks)
    if sum(count for _, count in others) <= white * (0.05 if usual > len(odd) else 0.005):
        return not any(mask.lossy for mask in odd)
    if usual >= 3 * len(odd) and (lowest := min(others)[0]) < _SHADES_APART:
        raise FileError(
            next(mask.file for mask in odd if lowest in (mask.ids or ())),
            f"holds {lowest}, while most masks hold only 0 and 255, so 255 could be the foreground or ignored. "
            "Make the masks alike; or, to ignore 255, list three or more classes in classes.txt",
        )
    return False


def _two_classes(masks: list[Contents], names: list[str]) -> Codes | None:
    """For a set that is black and white, but for smoothing, a few stray pixels, or a few masks of 0 and 1."""
    kinds = list(zip(map(_kind, masks), masks, strict=True))
    plain, smoothed, ones, odd = (
        [mask for kind, mask in kinds if kind == wanted] for wanted in ("plain", "smoothed", "ones", "odd")
    )
    # Among masks of 0 and 1, one that is all 255 is all ignored; and beside ripples, a 1 could be either.
    if ones and (smoothed or not any(0 in (mask.ids or ()) for mask in plain)):
        return None
    if not (plain or smoothed or odd) or not _are_strays(odd, masks, len(plain) + len(smoothed)):
        return None
    problems = [Problem(mask.file, "holds 0 and 1 among masks of 0 and 255; 1 is read as 255") for mask in ones]
    cause = "holds values other than 0 and 255; those from 128 up are read as 255, and the rest as 0"
    problems += [Problem(mask.file, cause) for mask in odd + smoothed[:3] if not mask.lossy]
    found = {0, 255} | {value for mask in masks for value in mask.ids or ()}
    codes = {value: int(value >= 128 or (value == 1 and bool(ones))) for value in found}
    return Codes(["background", "foreground"][: 2 - len(names)] + names, codes, False, tuple(problems))


def _check_hard_edges(masks: list[Contents], found: set[int], colour: bool) -> None:
    """With no class list to check against, smoothing shows as several values that only ever lie in thin lines."""
    solid = {value * GREY if colour and mask.ids else value for mask in masks for value in mask.solid}
    thin = found - solid
    consecutive_ids = not colour and max(found - {IGNORE}, default=0) < min(len(found), 200)
    if solid and len(thin) > 1 and not consecutive_ids and not all(mask.palette for mask in masks):
        value = min(thin)
        raise FileError(
            next(mask.file for mask in masks if value in (mask.colours if colour else mask.ids or ())),
            f"looks anti-aliased: {describe(value, colour)} and {len(thin) - 1} other values lie only along edges; "
            f"{HARD_EDGES}. If they are classes, list them in classes.txt or labelmap.txt",
        )


def _in_order(found: set[int], names: list[str], colour: bool) -> Codes:
    values = sorted(found)
    return Codes(names or [describe(value, colour) for value in values], {v: i for i, v in enumerate(values)}, colour)


def _for_colours(masks: list[Contents], listed: ClassList | None) -> Codes:
    found = {value for mask in masks for value in mask.colours}
    if listed is None:
        _check_hard_edges(masks, found, colour=True)
        return _in_order(found, [], colour=True)
    if not listed.colours:
        raise FileError(listed.source, "gives no colours, but the masks are in colour; use a labelmap.txt instead")
    return Codes(listed.names, {_VOC_VOID: IGNORE} | {value: i for i, value in enumerate(listed.colours)}, True)


def _for_ids(masks: list[Contents], listed: ClassList | None) -> Codes:
    names, found = listed.names if listed else [], {value for mask in masks for value in mask.ids or ()}
    if listed and listed.ids:
        return Codes(names, {IGNORE: IGNORE} | listed.ids)
    if listed is None:
        _check_hard_edges(masks, found, colour=False)
    apart = len(found) > 1 and min(b - a for a, b in pairwise(sorted(found))) >= _SHADES_APART
    if apart and not any(mask.palette for mask in masks) and len(names) in (0, len(found)):
        return _in_order(found, names, colour=False)
    names = names or [str(index) for index in range(max((v for v in found if v < IGNORE), default=0) + 1)]
    return Codes(names, {index: index for index in range(len(names))} | {IGNORE: IGNORE})


def _palettes_differ(masks: list[Contents]) -> bool:
    """An editor that numbers each file's colours anew, as GIF writers do, leaves ids that mean nothing."""
    pairs = {pair for mask in masks for pair in mask.palette.items()}
    return len({value for value, _ in pairs}) < len(pairs) > len({colour for _, colour in pairs})


def _with_alpha(masks: list[Contents], listed: ClassList | None) -> Codes:
    """Each colour at each transparency is a class, and what is wholly transparent is the background."""
    values = sorted({value for mask in masks for value in mask.layers or mask.colours}, key=lambda v: (v != CLEAR, v))
    names = listed.names if listed else []
    if listed and listed.colours:
        # The list's black is a class like any other, unless it is the background itself.
        names = names if any("background" in name.lower() for name in names) else [*names, "background"]
        clear = next(index for index, name in enumerate(names) if "background" in name.lower())
        known = {value: listed.colours.index(value & RGB) for value in values if value & RGB in listed.colours}
        return Codes(names, known | {CLEAR: clear}, True)
    if not names:
        names = ["background", "foreground"] if len(values) == 2 else [describe(value, True) for value in values]
    if len(names) == len(values) - 1:
        names = ["background", *names]
    if listed and len(names) != len(values):
        cause = f"names {len(listed.names)} classes, but the masks have {len(values)} kinds of colour and transparency"
        raise FileError(listed.source, f"{cause}; give each class's colour in a labelmap.txt instead")
    return Codes(names, {value: index for index, value in enumerate(values)}, True)


def choose_codes(masks: list[Contents], listed: ClassList | None) -> Codes:
    if any(mask.needs_alpha for mask in masks):
        return _with_alpha(masks, listed)
    codes = _without_alpha(masks, listed)
    if codes.colour:  # transparency tells nothing here, and what is wholly transparent is black
        layers = {value for mask in masks for value in mask.layers or () if value & RGB in codes.codes}
        codes.codes.update({value: codes.codes[value & RGB] for value in layers})
    return codes


def _without_alpha(masks: list[Contents], listed: ClassList | None) -> Codes:
    names = listed.names if listed else []
    listed_colours = {*(listed.colours or ()), _VOC_VOID} if listed else set()
    lossy = next((mask for mask in masks if mask.lossy), None)
    in_colour = any(mask.ids is None for mask in masks) or all(mask.colours.keys() <= listed_colours for mask in masks)
    if (in_colour or (listed is None and _palettes_differ(masks))) and not lossy:
        return _for_colours(masks, listed)
    own_ids = listed and listed.ids and listed.ids.keys() != {0, 1}
    if not in_colour and not own_ids and len(names) <= 2 and (codes := _two_classes(masks, names)):
        return codes
    if lossy:
        lossy = next((mask for mask in masks if mask.lossy and not _is_smoothed_two_tone(mask)), lossy)
        cause = f"is a JPEG, which blurs ids (it holds {sorted(lossy.ids or ())[:8]}...)"
        raise FileError(lossy.file, f"{cause}; JPEG serves only for black-and-white masks, so {HARD_EDGES}")
    return _for_ids(masks, listed)
