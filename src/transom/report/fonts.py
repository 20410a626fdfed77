"""Text on pictures. Each character is drawn in the first font that has it: DejaVu Sans, then the system's fonts."""

import importlib.util
import itertools
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageDraw, ImageFont


@cache
def _default_font() -> str:
    """matplotlib's copy, found without the time that importing matplotlib takes."""
    package = importlib.util.find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


def _unusualness(file: str) -> tuple[bool, bool, int, str]:
    name = Path(file).stem.lower()
    return any(style in name for style in ("bold", "italic", "oblique")), "sans" not in name, len(name), name


@cache
def _system_fonts() -> list[str]:
    """Plain, upright faces first. A last-resort font claims every character, and draws a box for each."""
    from matplotlib.font_manager import findSystemFonts

    return sorted((file for file in findSystemFonts() if "lastresort" not in file.lower()), key=_unusualness)


def _has_glyph(file: str, character: str) -> bool:
    from matplotlib.ft2font import FT2Font

    with suppress(RuntimeError, OSError):  # a damaged font is passed over
        font = FT2Font(file)
        return bool(font.scalable and font.get_char_index(ord(character)))
    return False


@cache
def _file_for(character: str) -> str:
    if character.isascii() or _has_glyph(_default_font(), character):
        return _default_font()
    return next((file for file in _system_fonts() if _has_glyph(file, character)), _default_font())


@lru_cache(64)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def _runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    return [("".join(run), _font(file, size)) for file, run in itertools.groupby(text, _file_for)]


def text_width(text: str, size: int) -> int:
    return round(sum(font.getlength(run) for run, font in _runs(text, size)))


def write_text(pen: ImageDraw.ImageDraw, x: float, middle: float, text: str, size: int, colour: str) -> None:
    """Write one line from `x` on, centred on the row `middle`."""
    for run, font in _runs(text, size):
        pen.text((x, middle + 0.35 * size), run, colour, font, anchor="ls")
        x += font.getlength(run)
