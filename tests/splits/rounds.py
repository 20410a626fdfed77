"""Photos that a test can tell apart whatever was done to them, and rounds of training without a network."""

from functools import cache

import numpy as np
from PIL import Image, ImageOps

from tests.data.drawing import smooth_photo
from tests.helpers import save
from transom.data.loading import load_for_scoring, load_for_training
from transom.data.splits.memory import Memory

SIZE, MOST_PHOTOS = (48, 36), 300


def photo(number):
    return smooth_photo(number, SIZE)


def add(root, numbers, classes="ab"):
    for number in numbers:
        save(root / classes[number % len(classes)] / f"photo-{number}.jpg", photo(number), quality=92)
    return root


def _small(image):
    return np.asarray(image.convert("RGB").resize((8, 8), Image.BOX), np.float32)


@cache
def _originals():
    smalls = [_small(photo(number)) for number in range(MOST_PHOTOS)]
    return np.array([[np.rot90(side, turn) for side in (x, x[::-1]) for turn in range(4)] for x in smalls])


def number_of(file):
    """Which photo a file shows, by its pixels under every turn."""
    with Image.open(file) as image:
        return int(np.abs(_originals() - _small(image)).mean((2, 3, 4)).min(1).argmin())


def numbers(samples):
    return {number_of(sample.file) for sample in samples}


def sides(data):
    return numbers(data.splits["train"]), numbers(data.splits["val"])


def rewrite(file, change=lambda image: image, name=None, **options):
    """Save `file` again, in place or under another `name`."""
    with Image.open(file) as image:
        changed = change(ImageOps.exif_transpose(image).convert("RGB"))
    file.unlink()
    return save(file.with_name(name or file.name), changed, **options)


def turned(image):
    return image.transpose(Image.ROTATE_90)


def next_round(root, earlier, **options):
    return load_for_training(root, memory=Memory(**earlier.seen), **options)


def scored(root, *rounds, **options):
    data, split = load_for_scoring(root, None, None, [Memory(**each.seen) for each in rounds], **options)
    return data.splits[split]
