"""Drawn parts, good and spoilt."""

import numpy as np

from tests.helpers import save

SPOT = 14


def part(seed, shape=(96, 128), spot=None):
    """Stripes with noise, and its mask. `spot` is the top and left of a red square."""
    stripes = 120 + 40 * np.sin(np.arange(shape[1]) / 3)[:, None]
    pixels = np.random.default_rng(seed).normal(stripes, 4, (*shape, 3)).clip(0, 255).astype(np.uint8)
    mask = np.zeros(shape, np.uint8)
    if spot:
        mask[spot[0] : spot[0] + SPOT, spot[1] : spot[1] + SPOT] = 255
        pixels[mask > 0] = 230, 20, 20
    return pixels, mask


def spot_of(number):
    return 8 + 13 * number % 64, 10 + 29 * number % 96


def draw(folder, count, seed, bad=False, masks=None, shape=(96, 128)):
    for number in range(count):
        pixels, mask = part([seed, number], shape, spot_of(number + 7 * seed) if bad else None)
        save(folder / f"{number:03}.png", pixels)
        if masks:
            save(masks / f"{number:03}_mask.png", mask)
    return folder


def mvtec(root, good=30):
    draw(root / "train/good", good, 0)
    draw(root / "test/good", 10, 1)
    for seed, kind in enumerate(("spot", "stain"), 2):
        draw(root / "test" / kind, 4, seed, bad=True, masks=root / "ground_truth" / kind)
    return root
