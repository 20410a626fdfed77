"""The colours in which predictions are shown."""

import colorsys

VERDICT_COLOURS = {"found": "#1a9850", "missed": "#f0a202", "false alarm": "#d7263d"}
MUTED = "#cccccc"
_FIRST_COLOURS = "#4e9be6 #e6734e #f2d13c #8e6bd1 #e87bc0 #3fb36b #d7263d #9c7a4f #2748b8 #35d4d4 #b5e04a #7f7f7f"


def class_colour(index: int) -> str:
    first = _FIRST_COLOURS.split()
    if index < len(first):
        return first[index]
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.5 + 0.2 * (index % 3), 0.95 - 0.25 * (index % 2))
    return "#" + bytes(round(255 * part) for part in rgb).hex()
